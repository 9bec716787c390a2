package fakeaws_test

import (
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/fake/fakeaws"
)

func TestFilters(t *testing.T) {
	r := newRig(t, fakeaws.Options{PageSize: 2})
	var ids []string
	for _, value := range []string{"web", "webs", "w*b", "", "wéb"} {
		launched, _ := r.launch(tagged(oneM5(), "app", value))
		ids = append(ids, launched...)
	}
	other, _ := r.launch(fleetOf(1, spot, "arm64 c6g.large b"))
	ids = append(ids, other...)
	for _, test := range []struct {
		filters []ec2types.Filter
		want    []int
	}{
		{filter("tag:app", "web"), []int{0}},
		{filter("tag:app", "wéb", "web", "web"), []int{0, 4}},
		{filter("tag:app", "w?b"), []int{0, 2, 4}},
		{filter("tag:app", `w\*b`), []int{2}},
		{filter("tag:app", "*e*s"), []int{1}},
		{filter("tag:app", "*"), []int{0, 1, 2, 3, 4}},
		{filter("tag:App", "web"), []int{}},
		{filter("tag-key", "a?p"), []int{0, 1, 2, 3, 4}},
		{filter("instance-id", ids[5], "i-unknown", ids[1]), []int{1, 5}},
		{slices.Concat(filter("instance-type", "*.large"), filter("availability-zone", "us-east-1b"), filter("image-id", "ami-arm64")), []int{5}},
	} {
		got := idsOf(r.describe(&ec2.DescribeInstancesInput{Filters: test.filters}))
		assert.Equal(t, lo.Map(test.want, func(i, _ int) string { return ids[i] }), got, "%s %v", *test.filters[0].Name, test.filters[0].Values)
	}
}

func TestChangesBetweenPagesSkipNothing(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	ids, _ := r.launch(fleetOf(8, spot, "amd64 m5.large a"))
	input := &ec2.DescribeInstancesInput{MaxResults: aws.Int32(5), Filters: filter("instance-state-name", "running")}
	first, err := r.ec2.DescribeInstances(t.Context(), input)
	require.NoError(t, err)
	assert.Len(t, first.Reservations, 5)
	require.NoError(t, r.Reclaim(ids[0]))
	input.NextToken = first.NextToken
	assert.Equal(t, ids[5:], idsOf(r.describe(input)))
	assert.Equal(t, "InvalidPaginationToken", codeOf(r.ec2.DescribeSubnets(t.Context(), &ec2.DescribeSubnetsInput{NextToken: first.NextToken})))
}

func TestBadListings(t *testing.T) {
	r, ctx := newRig(t, fakeaws.Options{}), t.Context()
	for _, test := range [][2]string{
		{"InvalidParameterValue", codeOf(r.ec2.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{Filters: filter("colour", "red")}))},
		{"InvalidParameterValue", codeOf(r.ec2.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{MaxResults: aws.Int32(101)}))},
		{"InvalidParameterValue", codeOf(r.ec2.DescribeInstanceTypeOfferings(ctx, &ec2.DescribeInstanceTypeOfferingsInput{LocationType: "outpost"}))},
		{"InvalidParameterValue", codeOf(r.ec2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{ZoneNames: []string{"mars-1a"}}))},
		{"FilterLimitExceeded", codeOf(r.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{Filters: filter("instance-id", slices.Repeat([]string{"i"}, 201)...)}))},
		{"InvalidGroup.NotFound", codeOf(r.ec2.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{GroupIds: []string{"sg-gone"}}))},
		{"VPCIdNotSpecified", codeOf(r.ec2.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{GroupNames: []string{"name"}}))},
		{"InvalidParameterCombination", codeOf(r.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{"i"}, MaxResults: aws.Int32(5)}))},
		{"InvalidParameterCombination", codeOf(r.ec2.DescribeImages(ctx, &ec2.DescribeImagesInput{ImageIds: []string{"ami"}, MaxResults: aws.Int32(5)}))},
		{"InvalidAction", codeOf(r.ec2.DescribeVpcs(ctx, nil))},
		{"InvalidRegion", codeOf(r.ec2.DescribeSubnets(ctx, nil, func(o *ec2.Options) { o.Region = "eu-west-1" }))},
	} {
		assert.Equal(t, test[0], test[1])
	}
}

func TestImageOwnersAndDeprecation(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	deprecated := aws.String(r.now().Add(-time.Hour).Format(time.RFC3339))
	own := r.PutImage(ec2types.Image{Name: aws.String("node-1"), DeprecationTime: deprecated})
	stranger := r.PutImage(ec2types.Image{Name: aws.String("node-2"), OwnerId: aws.String("999999999999"), Public: aws.Bool(true)})
	old := r.PutImage(ec2types.Image{Name: aws.String("node-3"), OwnerId: aws.String("1"), ImageOwnerAlias: aws.String("amazon"), DeprecationTime: deprecated})
	find := func(input ec2.DescribeImagesInput) []ec2types.Image {
		input.Filters = slices.Concat(filter("name", "node-*"), filter("state", "available"), filter("architecture", "x86_64"))
		out, err := r.ec2.DescribeImages(t.Context(), &input)
		require.NoError(t, err)
		return out.Images
	}
	id := func(i ec2types.Image, _ int) string { return *i.ImageId }
	assert.Equal(t, []string{own, stranger}, lo.Map(find(ec2.DescribeImagesInput{}), id))
	assert.Equal(t, []string{own, old}, lo.Map(find(ec2.DescribeImagesInput{Owners: []string{"self", "amazon"}, IncludeDeprecated: aws.Bool(true)}), id))

	image := find(ec2.DescribeImagesInput{Owners: []string{"999999999999"}})[0]
	assert.Equal(t, "999999999999", *image.OwnerId)
	assert.True(t, *image.Public)
	assert.Equal(t, ec2types.ImageStateAvailable, image.State)
}

func TestZonesOfferingsAndSpotPrices(t *testing.T) {
	r, ctx := newRig(t, fakeaws.Options{}), t.Context()
	zones, err := r.ec2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{ZoneNames: []string{"us-east-1a"}, Filters: filter("state", "available")})
	require.NoError(t, err)
	require.Len(t, zones.AvailabilityZones, 1)
	assert.Equal(t, ec2types.AvailabilityZoneStateAvailable, zones.AvailabilityZones[0].State)

	for locationType, location := range map[ec2types.LocationType]string{
		"": "us-east-1", "availability-zone": "us-east-1a", "availability-zone-id": *zones.AvailabilityZones[0].ZoneId,
	} {
		out, err := r.ec2.DescribeInstanceTypeOfferings(ctx, &ec2.DescribeInstanceTypeOfferingsInput{
			LocationType: locationType, Filters: slices.Concat(filter("location", location), filter("instance-type", "m5.large")),
		})
		require.NoError(t, err)
		assert.Len(t, out.InstanceTypeOfferings, 1, location)
	}

	prices, err := r.ec2.DescribeSpotPriceHistory(ctx, &ec2.DescribeSpotPriceHistoryInput{
		InstanceTypes: []ec2types.InstanceType{"m5.large"}, AvailabilityZone: aws.String("us-east-1a"),
		ProductDescriptions: []string{"Linux/UNIX"}, StartTime: aws.Time(r.now()),
	})
	require.NoError(t, err)
	require.Len(t, prices.SpotPriceHistory, 1)
	assert.Equal(t, "0.038400", *prices.SpotPriceHistory[0].SpotPrice)
	assert.Equal(t, aws.String(""), prices.NextToken)
}
