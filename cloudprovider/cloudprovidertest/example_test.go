package cloudprovidertest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/cloudprovidertest"
	"github.com/fleetpack/fleetpack/fake"
)

func ExampleCheck() {
	cloud, err := fake.NewCloud(fake.Options{})
	if err != nil {
		log.Fatal(err)
	}

	err = cloudprovidertest.Check(context.Background(), cloudprovidertest.Subject{
		Provider:      cloud,
		InstanceTypes: cloud,
		NodeClass:     "default",
		// These are optional, and each adds rules.
		Restart:     func() (cloudprovider.CloudProvider, error) { return cloud, nil },
		LoseReplies: func() { cloud.LoseReply(fake.Launch) },
		NoCapacity:  cloud.NoCapacity,
		Heal:        cloud.Heal,
	})
	fmt.Println("broken rules:", err)
	fmt.Println("instances left:", len(cloud.Machines()))
	// Output:
	// broken rules: <nil>
	// instances left: 0
}
