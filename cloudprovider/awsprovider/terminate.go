package awsprovider

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/cloudprovider"
)

// maxFilterValues is the most values that EC2 takes in a request's filters.
const maxFilterValues = 200

// Terminate ends those of the instances that carry the owner's tag.
//
// An instance that EC2 does not know counts as gone, unless this Provider
// launched or listed it and it is younger than [Options.ListingLag]. Then it
// gets a [cloudprovider.TerminateError], and the caller should try again.
func (p *Provider) Terminate(ctx context.Context, owner cloudprovider.Owner, providerIDs []string) error {
	if err := owner.Validate(); err != nil {
		return err
	}
	t := termination{Provider: p, owner: owner, failed: map[string]error{}}
	ids := lo.Uniq(lo.Compact(lo.Map(providerIDs, func(providerID string, _ int) string { return instanceID(providerID) })))
	for batch := range slices.Chunk(ids, maxFilterValues) {
		t.terminate(ctx, t.ownedAndAlive(ctx, batch))
	}
	var errs []error
	for _, providerID := range lo.Uniq(providerIDs) {
		cause := t.failed[instanceID(providerID)]
		if instanceID(providerID) == "" {
			cause = errors.New("not a provider ID of the form aws:///ZONE/INSTANCE")
		}
		if cause != nil {
			errs = append(errs, &cloudprovider.TerminateError{ProviderID: providerID, Cause: cause})
		}
	}
	return errors.Join(errs...)
}

// instanceID returns "" for a provider ID that names no EC2 instance.
func instanceID(providerID string) string {
	id := providerID[strings.LastIndexByte(providerID, '/')+1:]
	if !strings.HasPrefix(providerID, "aws://") || !instanceIDPattern.MatchString(id) {
		return ""
	}
	return id
}

// termination is one call of Terminate.
type termination struct {
	*Provider
	owner cloudprovider.Owner
	// failed holds the causes by instance ID.
	failed map[string]error
}

func (t termination) ownedAndAlive(ctx context.Context, ids []string) []cloudprovider.Instance {
	young := t.recent.among(ids, t.env.now())
	// Unlike a list of IDs, a filter does not fail on an unknown one.
	described, err := t.describeInstances(ctx, filter("instance-id", ids...))
	listed := lo.KeyBy(described, func(raw ec2types.Instance) string { return aws.ToString(raw.InstanceId) })
	var targets []cloudprovider.Instance
	for _, id := range ids {
		known, exists := young[id]
		if raw, ok := listed[id]; ok {
			known, exists = recentInstance{owner: tagValue(raw.Tags, tagOwner), instance: readInstance(raw)}, true
		}
		switch {
		case !exists:
			t.failed[id] = err
		case known.instance.State == cloudprovider.StateTerminated:
			t.record(known.instance, known.owner == t.owner.ID())
		case known.owner != t.owner.ID():
			t.failed[id] = cloudprovider.ErrNotOwned
		default:
			targets = append(targets, known.instance)
		}
	}
	return targets
}

// terminate halves a batch that EC2 refuses, until the instance at fault stands alone.
func (t termination) terminate(ctx context.Context, batch []cloudprovider.Instance) {
	if len(batch) == 0 {
		return
	}
	ids := instanceIDs(batch)
	_, err := t.env.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: ids})
	switch {
	case err == nil:
		for _, instance := range batch {
			t.record(instance, true)
		}
	case len(batch) > 1 && refused(err) && !errors.Is(kindOf(errorCode(err)), cloudprovider.ErrThrottled):
		t.terminate(ctx, batch[:len(batch)/2])
		t.terminate(ctx, batch[len(batch)/2:])
	case errorCode(err) == codeInstanceNotFound:
		t.failed[ids[0]] = fmt.Errorf("the instance is too new for EC2 to know it; try again: %w", err)
	default:
		for _, id := range ids {
			t.failed[id] = callFailed(actionTerminateInstances, "instance "+id, err)
		}
	}
}

// record notes that an instance has ended, since EC2 may go on listing it as running.
func (t termination) record(instance cloudprovider.Instance, owned bool) {
	if !owned {
		return
	}
	instance.State = cloudprovider.StateTerminated
	t.recent.add(t.owner, []cloudprovider.Instance{instance}, t.env.now().Add(t.options.ListingLag))
	t.reservations.count([]cloudprovider.Instance{instance})
}
