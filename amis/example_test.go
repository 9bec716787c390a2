package amis_test

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strings"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// One node may be arm64 or amd64. Each type goes under the image of its own
// architecture, and types that boot alike share a template.
func Example() {
	class := amis.NodeClass{Name: "default"}
	cluster := amis.Cluster{Name: "ci", Version: "1.35", Endpoint: "https://api.example.com", CertificateAuthority: "Y2E=", ServiceCIDR: "10.100.0.0/16"}
	images := []amis.Image{
		{ID: "ami-graviton", Architecture: instancetypes.ARM64},
		{ID: "ami-x86", Architecture: instancetypes.AMD64},
	}
	catalog, err := instancetypes.Snapshot("us-east-1")
	if err != nil {
		log.Fatal(err)
	}
	types, err := class.InstanceTypes(catalog, cluster, images, instancetypes.Settings{})
	if err != nil {
		log.Fatal(err)
	}

	var request amis.Request
	for _, name := range []string{"c6g.large", "c5.large", "m5.large"} {
		t := named(types, name)
		request.Alternatives = append(request.Alternatives, instancetypes.Alternative{InstanceType: t, Offerings: t.Offerings[:1]})
	}
	specs, err := class.TemplateSpecs(cluster, images, request)
	if err != nil {
		log.Fatal(err)
	}
	for _, spec := range specs {
		fmt.Print(spec.Image.ID, ":")
		for _, alternative := range spec.Alternatives {
			fmt.Print(" ", alternative.InstanceType.Name)
		}
		fmt.Println()
	}
	// Output:
	// ami-graviton: c6g.large
	// ami-x86: c5.large m5.large
}

func named(types []instancetypes.InstanceType, name string) *instancetypes.InstanceType {
	return &types[slices.IndexFunc(types, func(t instancetypes.InstanceType) bool { return t.Name == name })]
}

func ExampleNodeClass() {
	discovery := map[string]string{"karpenter.sh/discovery": "ci"}
	class := amis.NodeClass{
		Name:           "default",
		Images:         []amis.ImageSelector{{Alias: "al2023@latest"}},
		Role:           "linux-nodes",
		Subnets:        []amis.SubnetSelector{{Tags: discovery}},
		SecurityGroups: []amis.SecurityGroupSelector{{Tags: discovery}},
		Disks:          []amis.Disk{{DeviceName: "/dev/xvda", SizeGiB: 200, Type: "gp3", Encrypted: new(true)}},
		UserData:       "#!/bin/bash\nsysctl -w vm.max_map_count=262144\n",
	}
	fmt.Println(class.ValidateForLaunch())

	class.Tags = map[string]string{"karpenter.sh/nodepool": "default"}
	fmt.Println(class.ValidateForLaunch())
	// Output:
	// <nil>
	// node class "default": Tags["karpenter.sh/nodepool"]: is reserved: Karpenter would take the instance for its own, and terminate it
}

func ExampleNewOfflineProvider() {
	class := amis.NodeClass{
		Name:       "dense",
		PodNetwork: amis.PrefixDelegation,
		KubeletFor: func(h instancetypes.Hardware) instancetypes.Kubelet {
			return instancetypes.Kubelet{MaxPods: min(20*h.VCPUs, 110)}
		},
	}
	catalog, err := instancetypes.Snapshot("us-east-1")
	if err != nil {
		log.Fatal(err)
	}
	provider, err := amis.NewOfflineProvider(catalog, []amis.NodeClass{class}, amis.OfflineOptions{})
	if err != nil {
		log.Fatal(err)
	}
	types, err := provider.InstanceTypes(context.Background(), "dense")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("m5.large holds", named(types, "m5.large").Allocatable.Pods(), "pods")
	fmt.Println("a1.large is a type", named(types, "a1.large").Exclusion.Message)
	// Output:
	// m5.large holds 40 pods
	// a1.large is a type with a processor too old for AL2023
}

// The VPC resource controller's table decides how many pods a Windows node holds.
func ExampleNewOfflineProvider_windows() {
	class := amis.NodeClass{Name: "windows", Family: amis.Windows2022, Role: "windows-nodes"}
	options := amis.OfflineOptions{Settings: instancetypes.Settings{
		VPCLimits: map[string]instancetypes.VPCLimit{
			"m7i.large": {IPv4PerInterface: 10}, // a row to add or replace
			"m6i.large": {},                     // a type that the cluster's controller lacks
		},
	}}

	catalog, err := instancetypes.Snapshot("us-east-1")
	if err != nil {
		log.Fatal(err)
	}
	provider, err := amis.NewOfflineProvider(catalog, []amis.NodeClass{class}, options)
	if err != nil {
		log.Fatal(err)
	}
	types, err := provider.InstanceTypes(context.Background(), "windows")
	if err != nil {
		log.Fatal(err)
	}
	addresses := named(types, "m7i.large").Allocatable[instancetypes.ResourceWindowsAddress]
	fmt.Println(addresses.Value(), named(types, "m6i.large").Exclusion.Code)
	// Output: 9 NoWindowsAddresses
}

// An image of the caller's own joins by a script that is made for each node.
func ExampleBootstrap() {
	class := amis.NodeClass{
		Name:   "own-image",
		Family: amis.Custom,
		Images: []amis.ImageSelector{{Name: "nodes-*", Owner: "self"}},
		UserDataFor: func(b amis.Bootstrap) (string, error) {
			var flags []string
			for key, value := range b.Labels {
				flags = append(flags, "--label="+key+"="+value)
			}
			slices.Sort(flags) // The same node must always give the same text.
			return fmt.Sprintf("#!/bin/sh\n/opt/join --max-pods=%d %s\n", b.Kubelet.MaxPods, strings.Join(flags, " ")), nil
		},
	}
	userData, _ := class.UserDataFor(amis.Bootstrap{Labels: map[string]string{"team": "web"}, Kubelet: instancetypes.Kubelet{MaxPods: 29}})
	fmt.Print(userData)
	// Output:
	// #!/bin/sh
	// /opt/join --max-pods=29 --label=team=web
}

func ExampleCustomTemplate() {
	class := amis.NodeClass{
		Name:    "own-templates",
		Subnets: []amis.SubnetSelector{{Tags: map[string]string{"tier": "nodes"}}},
		LaunchTemplates: []amis.CustomTemplate{
			{Name: "nodes-x86", Architectures: []instancetypes.Architecture{instancetypes.AMD64}},
			{Name: "nodes-arm", Version: "7", Architectures: []instancetypes.Architecture{instancetypes.ARM64}},
		},
	}
	fmt.Println(class.ValidateForLaunch(), class.RegistersLabelsAndTaints())
	// Output: <nil> false
}

func ExampleNodeClass_DeferredLabels() {
	class := amis.NodeClass{Name: "default"}
	fmt.Println(class.DeferredLabels(map[string]string{"team": "web", "node-role.kubernetes.io/worker": "true"}))
	// Output: map[node-role.kubernetes.io/worker:true]
}

func ExampleNodeClass_ImageParameters() {
	class := amis.NodeClass{Name: "default", Images: []amis.ImageSelector{{Alias: "bottlerocket@v1.46.0"}}}
	parameters, err := class.ImageParameters("1.33")
	if err != nil {
		log.Fatal(err)
	}
	for _, parameter := range parameters {
		fmt.Println(parameter.Name, parameter.Variants)
	}
	// Output:
	// /aws/service/bottlerocket/aws-k8s-1.33/x86_64/1.46.0/image_id [standard neuron]
	// /aws/service/bottlerocket/aws-k8s-1.33-nvidia/x86_64/1.46.0/image_id [nvidia]
	// /aws/service/bottlerocket/aws-k8s-1.33/arm64/1.46.0/image_id [standard]
	// /aws/service/bottlerocket/aws-k8s-1.33-nvidia/arm64/1.46.0/image_id [nvidia]
}
