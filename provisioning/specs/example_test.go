package specs_test

import (
	"fmt"
	"log"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/provisioning/specs"
)

func Example() {
	var spec specs.Pool
	err := yaml.UnmarshalStrict([]byte(`
nodeClass: default
requirements:
- {key: kubernetes.io/arch, operator: In, values: [arm64]}
limits: {cpu: 500, memory: 2Ti}
disruption: {consolidateAfter: 90s}
`), &spec)
	if err != nil {
		log.Fatal(err)
	}
	pool := spec.ToPool("batch")
	fmt.Println(pool.Name, pool.Requirements, pool.Limits.Memory(), pool.Disruption.ConsolidateAfter, pool.Validate())
	// Output: batch [kubernetes.io/arch In [arm64]] 2Ti 1m30s <nil>
}

func ExampleFromNodeClass() {
	spec, err := specs.FromNodeClass(amis.NodeClass{
		Name:               "default",
		Role:               "linux-nodes",
		Disks:              []amis.Disk{{DeviceName: "/dev/xvda", SizeGiB: 200}},
		ConnectionTracking: amis.ConnectionTracking{TCPEstablished: time.Hour},
	})
	if err != nil {
		log.Fatal(err)
	}
	text, err := yaml.Marshal(spec)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(string(text))
	// Output:
	// connectionTracking:
	//   tcpEstablished: 1h
	// disks:
	// - deviceName: /dev/xvda
	//   sizeGiB: 200
	// role: linux-nodes
}
