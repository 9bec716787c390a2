package fakeaws_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"
	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
)

func smallCatalog(t testing.TB) *instancetypes.Catalog {
	t.Helper()
	catalog, err := instancetypes.Snapshot("us-east-1")
	require.NoError(t, err)
	catalog.Hardware = slices.DeleteFunc(catalog.Hardware, func(h instancetypes.Hardware) bool {
		return !slices.Contains([]string{"c5.large", "c5.metal", "c6g.large", "g4dn.xlarge", "inf2.xlarge", "m5.large", "p4d.24xlarge"}, h.Name)
	})
	return catalog
}

// rig is an account on a stopped clock, with a client, a subnet in each of zones a
// and b, and the launch templates "amd64" and "arm64".
type rig struct {
	*fakeaws.Account
	t       testing.TB
	ec2     *ec2.Client
	elapsed atomic.Int64
}

func newRig(t testing.TB, options fakeaws.Options) *rig {
	t.Helper()
	r := &rig{t: t}
	if options.Catalog == nil {
		options.Catalog = smallCatalog(t)
	}
	options.Now = r.now
	var err error
	r.Account, err = fakeaws.New(options)
	require.NoError(t, err)
	r.ec2 = ec2.NewFromConfig(r.Config())
	for _, zone := range []string{"a", "b"} {
		r.PutSubnet(ec2types.Subnet{SubnetId: aws.String("subnet-" + zone), AvailabilityZone: aws.String("us-east-1" + zone)})
	}
	r.PutSecurityGroup(ec2types.SecurityGroup{GroupId: aws.String("sg-a")})
	r.PutImage(ec2types.Image{ImageId: aws.String("ami-amd64")})
	r.PutImage(ec2types.Image{ImageId: aws.String("ami-arm64"), Architecture: ec2types.ArchitectureValuesArm64})
	r.template("amd64", ec2types.RequestLaunchTemplateData{SecurityGroupIds: []string{"sg-a"}})
	r.template("arm64", ec2types.RequestLaunchTemplateData{ImageId: aws.String("ami-arm64")})
	return r
}

func (r *rig) now() time.Time {
	return time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(r.elapsed.Load()))
}

func (r *rig) advance(by time.Duration) { r.elapsed.Add(int64(by)) }

func (r *rig) template(name string, data ec2types.RequestLaunchTemplateData) {
	r.t.Helper()
	if data.ImageId == nil {
		data.ImageId = aws.String("ami-amd64")
	}
	_, err := r.ec2.CreateLaunchTemplate(r.t.Context(), &ec2.CreateLaunchTemplateInput{LaunchTemplateName: &name, LaunchTemplateData: &data})
	require.NoError(r.t, err)
}

// fleetOf returns a request with one config for each pool, written "TEMPLATE TYPE ZONE".
func fleetOf(count int32, market ec2types.DefaultTargetCapacityType, pools ...string) *ec2.CreateFleetInput {
	input := &ec2.CreateFleetInput{
		Type:                        ec2types.FleetTypeInstant,
		TargetCapacitySpecification: &ec2types.TargetCapacitySpecificationRequest{TotalTargetCapacity: &count, DefaultTargetCapacityType: market},
	}
	for i, pool := range pools {
		words := strings.Fields(pool)
		input.LaunchTemplateConfigs = append(input.LaunchTemplateConfigs, ec2types.FleetLaunchTemplateConfigRequest{
			LaunchTemplateSpecification: &ec2types.FleetLaunchTemplateSpecificationRequest{LaunchTemplateName: &words[0], Version: aws.String("$Latest")},
			Overrides: []ec2types.FleetLaunchTemplateOverridesRequest{{
				InstanceType: ec2types.InstanceType(words[1]), SubnetId: aws.String("subnet-" + words[2]), Priority: aws.Float64(float64(i)),
			}},
		})
	}
	return input
}

func tagged(input *ec2.CreateFleetInput, keysAndValues ...string) *ec2.CreateFleetInput {
	input.TagSpecifications = []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeInstance, Tags: tags(keysAndValues...)}}
	return input
}

func tags(keysAndValues ...string) (list []ec2types.Tag) {
	for pair := range slices.Chunk(keysAndValues, 2) {
		list = append(list, ec2types.Tag{Key: &pair[0], Value: &pair[1]})
	}
	return list
}

func filter(name string, values ...string) []ec2types.Filter {
	return []ec2types.Filter{{Name: &name, Values: values}}
}

// launch returns the instance IDs and the error codes of a successful reply.
func (r *rig) launch(input *ec2.CreateFleetInput) (ids, codes []string) {
	r.t.Helper()
	out, err := r.ec2.CreateFleet(r.t.Context(), input)
	require.NoError(r.t, err)
	return lo.FlatMap(out.Instances, func(i ec2types.CreateFleetInstance, _ int) []string { return i.InstanceIds }),
		lo.Map(out.Errors, func(e ec2types.CreateFleetError, _ int) string { return *e.ErrorCode })
}

// running returns "TYPE ZONE" for each instance.
func (r *rig) running() []string {
	return lo.Map(r.Machines(), func(m fakeaws.Machine, _ int) string {
		return m.Instance.InstanceType + " " + strings.TrimPrefix(m.Instance.Zone, "us-east-1")
	})
}

// describe returns the instances of every page.
func (r *rig) describe(input *ec2.DescribeInstancesInput) (all []ec2types.Instance) {
	r.t.Helper()
	for pages := ec2.NewDescribeInstancesPaginator(r.ec2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(r.t.Context())
		require.NoError(r.t, err)
		for _, reservation := range page.Reservations {
			all = append(all, reservation.Instances...)
		}
	}
	return all
}

func idsOf(instances []ec2types.Instance) []string {
	return lo.Map(instances, func(i ec2types.Instance, _ int) string { return *i.InstanceId })
}

// codeOf takes the results of an SDK call, and returns its error code.
func codeOf[Output any](_ Output, err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	if err != nil {
		return "no reply"
	}
	return ""
}
