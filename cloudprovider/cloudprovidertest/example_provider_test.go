package cloudprovidertest_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/cloudprovidertest"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// tinyCloud sells one type in one zone. Its servers stand for the cloud's own
// records, where a real provider would keep the owner, key and notes as tags.
type tinyCloud struct {
	mu      sync.Mutex
	servers []*server
}

type server struct {
	ownerID  string
	instance cloudprovider.Instance
}

func (c *tinyCloud) InstanceTypes(context.Context, string) ([]instancetypes.InstanceType, error) {
	resources := corev1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("4Gi"), "pods": resource.MustParse("110")}
	return []instancetypes.InstanceType{{
		Name:        "small",
		Labels:      map[string]string{corev1.LabelArchStable: "amd64", corev1.LabelOSStable: "linux", corev1.LabelInstanceTypeStable: "small"},
		Capacity:    resources,
		Allocatable: resources,
		Offerings:   []instancetypes.Offering{{Zone: "north", CapacityType: instancetypes.OnDemand, Price: instancetypes.Dollar / 100}},
	}}, nil
}

func (c *tinyCloud) Launch(_ context.Context, request cloudprovider.LaunchRequest) (cloudprovider.LaunchResult, error) {
	var result cloudprovider.LaunchResult
	if err := request.Validate(); err != nil {
		return result, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// What the key started before counts, even if it has been terminated since.
	for _, s := range c.servers {
		if s.ownerID == request.Owner.ID() && s.instance.Key == request.Key {
			result.Instances = append(result.Instances, s.instance)
		}
	}
	choice := request.Alternatives[0]
	for len(result.Instances) < request.Count {
		id := fmt.Sprint("server-", len(c.servers))
		instance := cloudprovider.Instance{
			ID: id, ProviderID: "tiny://" + id, State: cloudprovider.StateRunning, LaunchedAt: time.Now(),
			InstanceType: choice.InstanceType.Name, Architecture: choice.InstanceType.Architecture(),
			Zone: choice.Offerings[0].Zone, CapacityType: choice.Offerings[0].CapacityType,
			Key: request.Key, Pool: request.Pool, NodeClass: request.NodeClass, Notes: maps.Clone(request.Notes),
		}
		c.servers = append(c.servers, &server{request.Owner.ID(), instance})
		result.Instances = append(result.Instances, instance)
	}
	return result, nil
}

func (c *tinyCloud) List(_ context.Context, owner cloudprovider.Owner) ([]cloudprovider.Instance, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var instances []cloudprovider.Instance
	for _, s := range c.servers {
		if s.ownerID == owner.ID() && s.instance.State != cloudprovider.StateTerminated {
			instances = append(instances, s.instance)
		}
	}
	return instances, nil
}

func (c *tinyCloud) Terminate(_ context.Context, owner cloudprovider.Owner, providerIDs []string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, s := range c.servers {
		switch {
		case !slices.Contains(providerIDs, s.instance.ProviderID):
		case s.ownerID == owner.ID():
			s.instance.State = cloudprovider.StateTerminated
		default:
			errs = append(errs, &cloudprovider.TerminateError{ProviderID: s.instance.ProviderID, Cause: cloudprovider.ErrNotOwned})
		}
	}
	return errors.Join(errs...)
}

// The least that a provider for another cloud does.
func Example_anotherCloud() {
	cloud := &tinyCloud{}
	err := cloudprovidertest.Check(context.Background(), cloudprovidertest.Subject{Provider: cloud, InstanceTypes: cloud, NodeClass: "default"})
	fmt.Println("broken rules:", err)
	// Output: broken rules: <nil>
}
