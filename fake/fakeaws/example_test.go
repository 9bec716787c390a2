package fakeaws_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// The real AWS provider and SDK launch one node from two architectures. The SDK
// retries after a lost reply, and its client token keeps that to one instance.
func Example() {
	account := lo.Must(fakeaws.New(fakeaws.Options{}))
	account.NoCapacity(cloudprovider.Scope{InstanceType: "m7g.large"})
	account.LoseReply(fakeaws.CreateFleet, 1)

	provider := lo.Must(awsprovider.New(account.Config(), awsprovider.Options{
		Cluster:     amis.Cluster{Name: account.Cluster().Name},
		NodeClasses: []amis.NodeClass{account.NodeClass("default", amis.AL2023)},
	}))
	provisioner := lo.Must(provisioning.New(provider, provider, provisioning.Options{
		Owner: cloudprovider.Owner{Cluster: account.Cluster().Name}, FirstStart: true,
	}))
	lo.Must(provisioner.Provision(context.Background(), provisioning.Snapshot{
		Pools: []packing.Pool{{Name: "general", NodeClass: "default", Requirements: instancetypes.Requirements{
			{Key: "node.kubernetes.io/instance-type", Operator: instancetypes.In, Values: []string{"m7g.large", "m7i.large"}},
		}}},
		Cluster: packing.Cluster{Pods: fake.Workload{MilliCPU: 1000}.Pods(1)},
	}))

	for _, call := range account.Calls(fakeaws.CreateFleet) {
		fmt.Println("templates:", len(call.Fleet.LaunchTemplateConfigs), "lost:", call.Lost)
	}
	for _, machine := range account.Machines() {
		fmt.Println(machine.Instance.InstanceType, machine.Node(fake.Ready, machine.Instance.LaunchedAt).Status.Allocatable.Pods(), "pods")
	}
	// Output:
	// templates: 2 lost: true
	// templates: 2 lost: false
	// m7i.large 29 pods
}

func ExampleAccount_Prepare() {
	account := lo.Must(fakeaws.New(fakeaws.Options{Region: "eu-west-1"}))
	err := account.Prepare(amis.NodeClass{
		Name: "ci", Role: "ci-nodes",
		Subnets:        []amis.SubnetSelector{{ID: "subnet-0123"}},
		SecurityGroups: []amis.SecurityGroupSelector{{Name: "ci-*"}},
	})
	if err != nil {
		log.Fatal(err)
	}

	out := lo.Must(ec2.NewFromConfig(account.Config()).DescribeSubnets(context.Background(), &ec2.DescribeSubnetsInput{SubnetIds: []string{"subnet-0123"}}))
	fmt.Println(*out.Subnets[0].AvailabilityZone)
	// Output:
	// eu-west-1a
}

// On a loopback port, the account can serve another process and outlive it.
func ExampleAccount_ServeHTTP() {
	account := lo.Must(fakeaws.New(fakeaws.Options{}))
	server := httptest.NewServer(account)
	defer server.Close()

	config := account.Config()
	config.BaseEndpoint, config.HTTPClient = &server.URL, server.Client()

	out := lo.Must(eks.NewFromConfig(config).DescribeCluster(context.Background(), &eks.DescribeClusterInput{Name: aws.String("fake")}))
	fmt.Println(*out.Cluster.Version)
	// Output:
	// 1.35
}
