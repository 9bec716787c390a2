package cloudprovider_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// A caller resends while the outcome is unknown, and so gets one instance although
// the first reply is lost.
func Example() {
	ctx := context.Background()
	cloud, err := fake.NewCloud(fake.Options{})
	if err != nil {
		log.Fatal(err)
	}
	cloud.LoseReply(fake.Launch, 1)

	types, err := cloud.InstanceTypes(ctx, "default")
	if err != nil {
		log.Fatal(err)
	}
	m5 := &types[slices.IndexFunc(types, func(t instancetypes.InstanceType) bool { return t.Name == "m5.large" })]
	request := cloudprovider.LaunchRequest{
		Owner: cloudprovider.Owner{Cluster: "demo"}, Key: cloudprovider.LaunchKey(rand.Text()),
		Count: 1, Pool: "general", NodeClass: "default",
		Alternatives: []instancetypes.Alternative{{InstanceType: m5, Offerings: m5.Offerings[:1]}},
	}

	for {
		result, err := cloud.Launch(ctx, request)
		if _, failed := errors.AsType[*cloudprovider.Failure](err); err == nil || failed {
			fmt.Println("final:", len(result.Instances), "instance")
			break
		}
		fmt.Println("unknown:", err)
		request.Resend = true
	}
	fmt.Println("running:", len(cloud.Machines()))
	// Output:
	// unknown: fake cloud: connection lost
	// final: 1 instance
	// running: 1
}

func ExampleFailure() {
	var err error = &cloudprovider.Failure{
		Kind:    cloudprovider.ErrNoCapacity,
		Scope:   &cloudprovider.Scope{Zone: "us-east-1b", CapacityType: instancetypes.Spot},
		Message: "spot in us-east-1b",
	}

	if failure, ok := errors.AsType[*cloudprovider.Failure](err); ok && errors.Is(err, cloudprovider.ErrNoCapacity) {
		for _, zone := range []string{"us-east-1a", "us-east-1b"} {
			offering := instancetypes.Offering{Zone: zone, CapacityType: instancetypes.Spot}
			fmt.Println("avoid", zone, failure.Scope.Covers("default", "m5.large", offering))
		}
	}
	// Output:
	// avoid us-east-1a false
	// avoid us-east-1b true
}

func ExampleOwner_ID() {
	fmt.Println(cloudprovider.Owner{Cluster: "prod"}.ID())
	fmt.Println(cloudprovider.Owner{Cluster: "prod", Installation: "ci"}.ID())
	// Output:
	// default.prod
	// ci.prod
}

func ExampleLaunchRequest_Validate() {
	request := cloudprovider.LaunchRequest{Owner: cloudprovider.Owner{Cluster: "demo"}, Key: "k1", Count: 1}
	fmt.Println(request.Validate())
	// Output:
	// bad configuration: launch request "k1": field Alternatives is empty
}
