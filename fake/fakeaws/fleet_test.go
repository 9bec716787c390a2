package fakeaws_test

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
)

type (
	fleetInput   = ec2.CreateFleetInput
	templateData = ec2types.RequestLaunchTemplateData
	nic          = ec2types.LaunchTemplateInstanceNetworkInterfaceSpecificationRequest
)

const spot, onDemand = ec2types.DefaultTargetCapacityTypeSpot, ec2types.DefaultTargetCapacityTypeOnDemand

func oneM5() *fleetInput { return fleetOf(1, onDemand, "amd64 m5.large a") }

func TestFleetReplyAndInstance(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	r.LimitCapacity(cloudprovider.Scope{}, 1)
	out, err := r.ec2.CreateFleet(t.Context(), tagged(fleetOf(2, spot, "amd64 m5.large b"), "note", `<a & "b">`))
	require.NoError(t, err)
	require.Len(t, out.Instances, 1)
	require.Len(t, out.Errors, 1)
	assert.Equal(t, "InsufficientInstanceCapacity", *out.Errors[0].ErrorCode)
	assert.Equal(t, ec2types.InstanceLifecycleSpot, out.Errors[0].Lifecycle)
	echo := out.Instances[0].LaunchTemplateAndOverrides
	assert.Equal(t, "subnet-b", *echo.Overrides.SubnetId)
	assert.Nil(t, echo.Overrides.AvailabilityZone, "EC2 repeats only what it was given")

	instance := r.describe(&ec2.DescribeInstancesInput{InstanceIds: out.Instances[0].InstanceIds})[0]
	assert.Equal(t, "us-east-1b", *instance.Placement.AvailabilityZone)
	assert.Equal(t, ec2types.InstanceLifecycleTypeSpot, instance.InstanceLifecycle)
	assert.Equal(t, ec2types.InstanceStateNameRunning, instance.State.Name)
	assert.Equal(t, "sg-a", *instance.SecurityGroups[0].GroupId)
	assert.Equal(t, r.now(), *instance.LaunchTime)
	assert.Equal(t, tags("aws:ec2:fleet-id", *out.FleetId, "aws:ec2launchtemplate:id", *echo.LaunchTemplateSpecification.LaunchTemplateId,
		"aws:ec2launchtemplate:version", "1", "note", `<a & "b">`), instance.Tags)
	assert.Equal(t, `<a & "b">`, r.Machines()[0].Tags["note"])
}

func TestAllocationStrategies(t *testing.T) {
	pools := []string{"amd64 m5.large a", "amd64 c5.large a", "arm64 c6g.large b"}
	for strategy, want := range map[string][]string{
		"on-demand ":                          {"c6g.large b", "c6g.large b"},
		"on-demand prioritized":               {"m5.large a", "m5.large a"},
		"spot price-capacity-optimized":       {"c6g.large b", "c6g.large b"},
		"spot capacity-optimized-prioritized": {"m5.large a", "m5.large a"},
		"spot diversified":                    {"c6g.large b", "c5.large a"},
	} {
		r := newRig(t, fakeaws.Options{})
		market, name, _ := strings.Cut(strategy, " ")
		input := fleetOf(2, ec2types.DefaultTargetCapacityType(market), pools...)
		if market == "spot" {
			input.SpotOptions = &ec2types.SpotOptionsRequest{AllocationStrategy: ec2types.SpotAllocationStrategy(name)}
		} else {
			input.OnDemandOptions = &ec2types.OnDemandOptionsRequest{AllocationStrategy: ec2types.FleetOnDemandAllocationStrategy(name)}
		}
		r.launch(input)
		assert.Equal(t, want, r.running(), strategy)
	}

	r := newRig(t, fakeaws.Options{})
	r.SetPrice(cloudprovider.Scope{InstanceType: "m5.large"}, instancetypes.Linux, 1)
	r.launch(fleetOf(1, spot, pools...))
	assert.Equal(t, []string{"m5.large a"}, r.running())
	r.PickRandomly(1)
	r.launch(fleetOf(30, spot, pools...))
	assert.Len(t, lo.Uniq(r.running()), 3)
}

func TestClientTokens(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	send := func(token string, input *fleetInput) *fleetInput {
		input.ClientToken = &token
		return input
	}
	first, _ := r.launch(send("one", oneM5()))
	require.NoError(t, r.Reclaim(first[0]))
	again, _ := r.launch(send("one", oneM5()))
	assert.Equal(t, first, again)
	assert.Empty(t, r.Machines())

	r.NoCapacity(cloudprovider.Scope{})
	r.launch(send("empty", oneM5()))
	r.Heal()
	ids, codes := r.launch(send("empty", oneM5()))
	assert.Empty(t, ids)
	assert.Equal(t, []string{"InsufficientInstanceCapacity"}, codes)
	assert.Equal(t, "IdempotentParameterMismatch", codeOf(r.ec2.CreateFleet(t.Context(), send("empty", fleetOf(1, spot, "amd64 m5.large a")))))

	assert.NotEmpty(t, codeOf(r.ec2.CreateFleet(t.Context(), send("refused", fleetOf(1, spot, "missing m5.large a")))))
	ids, _ = r.launch(send("refused", oneM5()))
	assert.Len(t, ids, 1, "a refused request does not use up its token")
}

func manyTags(count int) (keysAndValues []string) {
	for i := range count {
		keysAndValues = append(keysAndValues, fmt.Sprint("key", i), "")
	}
	return keysAndValues
}

func TestFleetsRefusedAsAWhole(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	r.PutSubnet(ec2types.Subnet{SubnetId: aws.String("subnet-a2"), AvailabilityZone: aws.String("us-east-1a")})
	edit := func(change func(*fleetInput, *ec2types.FleetLaunchTemplateConfigRequest)) *fleetInput {
		input := oneM5()
		change(input, &input.LaunchTemplateConfigs[0])
		return input
	}
	type config = ec2types.FleetLaunchTemplateConfigRequest
	for name, test := range map[string]struct {
		input *fleetInput
		code  string
	}{
		"one pool through two subnets": {fleetOf(1, spot, "amd64 m5.large a", "amd64 m5.large a2"), "InvalidFleetConfig"},
		"wrong architecture":           {fleetOf(1, spot, "amd64 m5.large a", "amd64 c6g.large a"), "InvalidParameterValue"},
		"missing template":             {fleetOf(1, spot, "missing m5.large a"), "InvalidLaunchTemplateName.NotFoundException"},
		"51 configs":                   {fleetOf(1, spot, lo.Times(51, func(i int) string { return fmt.Sprintf("amd64 t%d a", i) })...), "InvalidFleetConfig"},
		"no count":                     {fleetOf(0, spot, "amd64 m5.large a"), "InvalidTargetCapacitySpecification"},
		"no market":                    {fleetOf(1, "", "amd64 m5.large a"), "InvalidTargetCapacitySpecification"},
		"reserved tag":                 {tagged(oneM5(), "aws:mine", ""), "InvalidParameterValue"},
		"long tag key":                 {tagged(oneM5(), strings.Repeat("k", 129), ""), "InvalidParameterValue"},
		"long tag value":               {tagged(oneM5(), "k", strings.Repeat("v", 257)), "InvalidParameterValue"},
		"repeated tag":                 {tagged(oneM5(), "k", "", "k", ""), "InvalidParameterValue"},
		"no tags":                      {tagged(oneM5()), "InvalidParameterValue"},
		"51 tags":                      {tagged(oneM5(), manyTags(51)...), "TagLimitExceeded"},
		"dry run":                      {edit(func(i *fleetInput, _ *config) { i.DryRun = aws.Bool(true) }), "DryRunOperation"},
		"maintained":                   {edit(func(i *fleetInput, _ *config) { i.Type = "" }), "UnsupportedOperation"},
		"long token":                   {edit(func(i *fleetInput, _ *config) { i.ClientToken = aws.String(strings.Repeat("t", 65)) }), "InvalidParameterValue"},
		"no version":                   {edit(func(_ *fleetInput, c *config) { c.LaunchTemplateSpecification.Version = nil }), "MissingParameter"},
		"missing version":              {edit(func(_ *fleetInput, c *config) { c.LaunchTemplateSpecification.Version = aws.String("2") }), "InvalidLaunchTemplateId.VersionNotFound"},
		"name and ID":                  {edit(func(_ *fleetInput, c *config) { c.LaunchTemplateSpecification.LaunchTemplateId = aws.String("lt-1") }), "InvalidParameterCombination"},
		"no overrides":                 {edit(func(_ *fleetInput, c *config) { c.Overrides = nil }), "MissingParameter"},
		"no subnet":                    {edit(func(_ *fleetInput, c *config) { c.Overrides[0].SubnetId = nil }), "VPCIdNotSpecified"},
		"weights":                      {edit(func(_ *fleetInput, c *config) { c.Overrides[0].WeightedCapacity = aws.Float64(2) }), "UnsupportedOperation"},
		"oversized":                    {edit(func(_ *fleetInput, c *config) { c.Overrides = slices.Repeat(c.Overrides, 1200) }), "InvalidInput"},
		"a spot strategy": {edit(func(i *fleetInput, _ *config) {
			i.OnDemandOptions = &ec2types.OnDemandOptionsRequest{AllocationStrategy: "diversified"}
		}), "InvalidParameterValue"},
		"a price cap": {edit(func(i *fleetInput, _ *config) {
			i.OnDemandOptions = &ec2types.OnDemandOptionsRequest{MaxTotalPrice: aws.String("1")}
		}), "UnsupportedOperation"},
	} {
		assert.Equal(t, test.code, codeOf(r.ec2.CreateFleet(t.Context(), test.input)), name)
	}
	assert.Empty(t, r.Machines())
}

func TestTemplatesThatFailAtLaunch(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	r.PutSecurityGroup(ec2types.SecurityGroup{GroupId: aws.String("sg-far"), VpcId: aws.String("vpc-far")})
	tagging := func(resource ec2types.ResourceType, keysAndValues ...string) []ec2types.LaunchTemplateTagSpecificationRequest {
		return []ec2types.LaunchTemplateTagSpecificationRequest{{ResourceType: resource, Tags: tags(keysAndValues...)}}
	}
	for name, test := range map[string]struct {
		data templateData
		code string
	}{
		"image":        {templateData{ImageId: aws.String("ami-gone")}, "InvalidAMIID.NotFound"},
		"group":        {templateData{NetworkInterfaces: []nic{{Groups: []string{"sg-gone"}}}}, "InvalidGroup.NotFound"},
		"other-vpc":    {templateData{SecurityGroupIds: []string{"sg-far"}}, "InvalidParameter"},
		"groups-twice": {templateData{SecurityGroupIds: []string{"sg-a"}, NetworkInterfaces: []nic{{Groups: []string{"sg-a"}}}}, "InvalidParameterCombination"},
		"public":       {templateData{NetworkInterfaces: []nic{{AssociatePublicIpAddress: aws.Bool(true)}, {DeviceIndex: aws.Int32(1)}}}, "InvalidParameterCombination"},
		"efa":          {templateData{NetworkInterfaces: []nic{{InterfaceType: aws.String("efa")}}}, "InvalidParameterCombination"},
		"card":         {templateData{NetworkInterfaces: []nic{{NetworkCardIndex: aws.Int32(1)}}}, "InvalidParameterValue"},
		"profile":      {templateData{IamInstanceProfile: &ec2types.LaunchTemplateIamInstanceProfileSpecificationRequest{Name: aws.String("gone")}}, "InvalidParameterValue"},
		"spot-tags":    {templateData{TagSpecifications: tagging(ec2types.ResourceTypeSpotInstancesRequest, "k", "")}, "InvalidParameterValue"},
		"tags-add-up":  {templateData{TagSpecifications: tagging(ec2types.ResourceTypeInstance, manyTags(50)...)}, "TagLimitExceeded"},
		"metadata":     {templateData{MetadataOptions: &ec2types.LaunchTemplateInstanceMetadataOptionsRequest{InstanceMetadataTags: "enabled"}}, "InvalidParameterValue"},
	} {
		r.template(name, test.data)
		ids, codes := r.launch(tagged(fleetOf(1, onDemand, name+" m5.large a"), "example.com/owner", "me"))
		assert.Empty(t, ids, name)
		assert.Equal(t, []string{test.code}, codes, name)
	}
}

func TestPoolErrors(t *testing.T) {
	everywhere := cloudprovider.Scope{}
	for code, test := range map[string]struct {
		fault func(*rig)
		input *fleetInput
	}{
		"InvalidFleetConfiguration":         {func(*rig) {}, fleetOf(1, spot, "amd64 z9.huge a")},
		"InvalidSubnetID.NotFound":          {func(r *rig) { require.NoError(t, r.Remove("subnet-a")) }, oneM5()},
		"InsufficientFreeAddressesInSubnet": {func(r *rig) { r.FillSubnets("us-east-1a") }, oneM5()},
		"VcpuLimitExceeded":                 {func(r *rig) { r.LimitQuota(everywhere, 0) }, oneM5()},
		"MaxSpotInstanceCountExceeded":      {func(r *rig) { r.LimitQuota(everywhere, 0) }, fleetOf(1, spot, "amd64 m5.large a")},
		"UnfulfillableCapacity":             {func(r *rig) { r.FailOfferings(everywhere, "UnfulfillableCapacity") }, oneM5()},
		"UnauthorizedOperation":             {func(r *rig) { r.Deny(fakeaws.RunInstances) }, oneM5()},
		"AuthFailure.ServiceLinkedRoleCreationNotPermitted": {
			func(r *rig) { require.NoError(t, r.Remove("AWSServiceRoleForEC2Spot")) }, fleetOf(1, spot, "amd64 m5.large a"),
		},
	} {
		r := newRig(t, fakeaws.Options{})
		test.fault(r)
		ids, codes := r.launch(test.input)
		assert.Empty(t, ids, code)
		assert.Equal(t, []string{code}, codes)
	}
}

func TestSubnetAddressesRunOutAndComeBack(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	r.PutSubnet(ec2types.Subnet{SubnetId: aws.String("subnet-a"), AvailableIpAddressCount: aws.Int32(2)})
	ids, codes := r.launch(fleetOf(3, spot, "amd64 c5.large a", "amd64 m5.large b"))
	assert.Equal(t, []string{"c5.large a", "c5.large a", "m5.large b"}, r.running())
	assert.Equal(t, []string{"InsufficientFreeAddressesInSubnet"}, codes)

	require.NoError(t, r.Reclaim(ids[0]))
	out, err := r.ec2.DescribeSubnets(t.Context(), &ec2.DescribeSubnetsInput{SubnetIds: []string{"subnet-a"}})
	require.NoError(t, err)
	assert.EqualValues(t, 1, *out.Subnets[0].AvailableIpAddressCount)
}

func TestReservations(t *testing.T) {
	catalog := smallCatalog(t)
	catalog.Hardware[0].Offerings = append(catalog.Hardware[0].Offerings, instancetypes.Offering{
		Zone: "us-east-1a", CapacityType: instancetypes.Reserved, OS: instancetypes.Linux, ReservationID: "cr-catalog", ReservationFree: 2,
	})
	r := newRig(t, fakeaws.Options{Catalog: catalog})
	open := r.PutReservation(ec2types.CapacityReservation{InstanceType: aws.String("m5.large"), InstanceMatchCriteria: "open", Tags: tags("team", "ci")})
	type specification = ec2types.LaunchTemplateCapacityReservationSpecificationRequest
	r.template("none", templateData{CapacityReservationSpecification: &specification{CapacityReservationPreference: "none"}})
	r.template("target", templateData{CapacityReservationSpecification: &specification{
		CapacityReservationTarget: &ec2types.CapacityReservationTarget{CapacityReservationId: aws.String("cr-catalog")},
	}})

	r.launch(fleetOf(1, onDemand, "none m5.large a"))
	r.launch(fleetOf(2, onDemand, "amd64 m5.large a"))
	ids, codes := r.launch(fleetOf(3, onDemand, "target c5.large a"))
	assert.Equal(t, []string{"ReservationCapacityExceeded"}, codes)
	assert.Equal(t, []string{"", open, "", "cr-catalog", "cr-catalog"},
		lo.Map(r.describe(nil), func(i ec2types.Instance, _ int) string { return aws.ToString(i.CapacityReservationId) }))
	_, codes = r.launch(fleetOf(1, spot, "target c5.large a"))
	assert.Equal(t, []string{"InvalidParameterCombination"}, codes)

	require.NoError(t, r.Stop(ids[0]))
	free := func(filters []ec2types.Filter) []int32 {
		out, err := r.ec2.DescribeCapacityReservations(t.Context(), &ec2.DescribeCapacityReservationsInput{Filters: filters})
		require.NoError(t, err)
		return lo.Map(out.CapacityReservations, func(r ec2types.CapacityReservation, _ int) int32 { return *r.AvailableInstanceCount })
	}
	assert.Equal(t, []int32{0}, free(filter("tag:team", "ci")))
	assert.Equal(t, []int32{1}, free(slices.Concat(filter("state", "active"), filter("owner-id", "123456789012"), filter("instance-match-criteria", "targeted"))))
}

func TestLaunchTemplates(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	create := func(name, token string, userData []byte) string {
		return codeOf(r.ec2.CreateLaunchTemplate(t.Context(), &ec2.CreateLaunchTemplateInput{
			LaunchTemplateName: &name, ClientToken: &token, LaunchTemplateData: &templateData{UserData: aws.String(base64.StdEncoding.EncodeToString(userData))},
			TagSpecifications: []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeLaunchTemplate, Tags: tags("owner", "me")}},
		}))
	}
	full := make([]byte, 16384)
	assert.Empty(t, create("full", "1", full))
	assert.Empty(t, create("full", "1", full))
	assert.Equal(t, "IdempotentParameterMismatch", create("full", "1", nil))
	assert.Equal(t, "InvalidLaunchTemplateName.AlreadyExistsException", create("full", "2", full))
	assert.Equal(t, "InvalidUserData.Malformed", create("over", "3", make([]byte, 16385)))
	assert.Equal(t, "InvalidLaunchTemplateName.MalformedException", create("a b", "4", nil))

	out, err := r.ec2.DescribeLaunchTemplates(t.Context(), &ec2.DescribeLaunchTemplatesInput{Filters: filter("tag:owner", "me")})
	require.NoError(t, err)
	require.Len(t, out.LaunchTemplates, 1)
	assert.Equal(t, r.now(), *out.LaunchTemplates[0].CreateTime)
	byID := &ec2.DescribeLaunchTemplatesInput{LaunchTemplateIds: []string{*out.LaunchTemplates[0].LaunchTemplateId}}
	assert.Empty(t, codeOf(r.ec2.DescribeLaunchTemplates(t.Context(), byID)))

	remove := &ec2.DeleteLaunchTemplateInput{LaunchTemplateName: aws.String("full")}
	assert.Empty(t, codeOf(r.ec2.DeleteLaunchTemplate(t.Context(), remove)))
	assert.Equal(t, "InvalidLaunchTemplateName.NotFoundException", codeOf(r.ec2.DeleteLaunchTemplate(t.Context(), remove)))
	assert.Equal(t, "InvalidLaunchTemplateId.NotFound", codeOf(r.ec2.DescribeLaunchTemplates(t.Context(), byID)))
	require.NoError(t, r.Remove("amd64"))
	require.ErrorContains(t, r.Remove("amd64"), `no "amd64"`)
}

func TestTerminateAndEventualConsistency(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	terminate := func(ids ...string) string {
		return codeOf(r.ec2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: ids}))
	}
	r.LagListing(time.Minute)
	ids, _ := r.launch(tagged(fleetOf(2, spot, "amd64 m5.large a"), "owner", "me"))
	assert.Empty(t, r.describe(nil))
	assert.Equal(t, "InvalidInstanceID.NotFound", codeOf(r.ec2.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{InstanceIds: ids})))
	assert.Equal(t, "InvalidInstanceID.NotFound", terminate(ids[0]))

	r.advance(time.Minute)
	assert.Equal(t, "InvalidInstanceID.NotFound", terminate(ids[0], "i-0123456789abcdef0"))
	assert.Equal(t, "InvalidInstanceID.Malformed", terminate(ids[0], "nonsense"))
	assert.Len(t, r.Machines(), 2, "one bad ID fails the batch")
	out, err := r.ec2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: ids[:1]})
	require.NoError(t, err)
	assert.Equal(t, ec2types.InstanceStateNameShuttingDown, out.TerminatingInstances[0].CurrentState.Name)
	assert.Empty(t, terminate(ids[0]))

	mine := &ec2.DescribeInstancesInput{Filters: filter("tag:owner", "me")}
	assert.Equal(t, ids, idsOf(r.describe(mine)))
	r.advance(time.Hour)
	assert.Equal(t, ids[1:], idsOf(r.describe(mine)))
	require.ErrorContains(t, r.Stop("i-unknown"), "i-unknown")

	r.Heal()
	r.template("protected", templateData{DisableApiTermination: aws.Bool(true)})
	ids, _ = r.launch(fleetOf(1, onDemand, "protected m5.large a"))
	assert.Equal(t, "OperationNotPermitted", terminate(ids...))
}

func TestUserDataThatCannotBoot(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	r.template("bad", templateData{UserData: aws.String(base64.StdEncoding.EncodeToString([]byte("kubelet --node-labels=node-role.kubernetes.io/a=b")))})
	r.launch(fleetOf(1, spot, "bad m5.large a"))
	require.ErrorContains(t, r.Machines()[0].BootError, "node-role.kubernetes.io/a")
}
