package fakeaws_test

import (
	"encoding/json"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/pricing"
	pricingtypes "github.com/aws/aws-sdk-go-v2/service/pricing/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
)

func TestInstanceProfiles(t *testing.T) {
	r, ctx := newRig(t, fakeaws.Options{}), t.Context()
	client, name := iam.NewFromConfig(r.Config()), aws.String("nodes")
	create := &iam.CreateInstanceProfileInput{InstanceProfileName: name, Path: aws.String("/team/"), Tags: []iamtypes.Tag{{Key: name, Value: name}}}
	add := func(role string) string {
		return codeOf(client.AddRoleToInstanceProfile(ctx, &iam.AddRoleToInstanceProfileInput{InstanceProfileName: name, RoleName: &role}))
	}
	r.template("profiled", templateData{IamInstanceProfile: &ec2types.LaunchTemplateIamInstanceProfileSpecificationRequest{Name: name}})
	launch := func() []string {
		_, codes := r.launch(fleetOf(1, spot, "profiled m5.large a"))
		return codes
	}
	dryRun := &ec2.RunInstancesInput{
		DryRun: aws.Bool(true), MinCount: aws.Int32(1), MaxCount: aws.Int32(1),
		LaunchTemplate: &ec2types.LaunchTemplateSpecification{LaunchTemplateName: aws.String("profiled")},
	}

	_, err := client.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: name})
	require.ErrorAs(t, err, new(*iamtypes.NoSuchEntityException))
	assert.Equal(t, "NoSuchEntity", add("linux-node"))
	r.LagProfiles(10 * time.Second)
	r.DenyPassRole("windows-node")
	assert.Empty(t, codeOf(client.CreateInstanceProfile(ctx, create)))
	assert.Equal(t, "EntityAlreadyExists", codeOf(client.CreateInstanceProfile(ctx, create)))
	assert.Equal(t, "ValidationError", add("path/linux-node"))
	assert.Equal(t, "AccessDenied", add("windows-node"))
	assert.Empty(t, add("linux-node"))
	assert.Equal(t, "LimitExceeded", add("linux-node"))

	got, err := client.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: name})
	require.NoError(t, err)
	assert.Equal(t, "arn:aws:iam::123456789012:instance-profile/team/nodes", *got.InstanceProfile.Arn)
	assert.Equal(t, "linux-node", *got.InstanceProfile.Roles[0].RoleName)
	assert.Equal(t, create.Tags, got.InstanceProfile.Tags)

	assert.Equal(t, []string{"InvalidParameterValue"}, launch())
	r.advance(10 * time.Second)
	assert.Empty(t, launch())
	assert.Equal(t, "DryRunOperation", codeOf(r.ec2.RunInstances(ctx, dryRun)))
	r.DenyPassRole("linux-node")
	assert.Equal(t, []string{"UnauthorizedOperation"}, launch())
	_, err = r.ec2.RunInstances(ctx, dryRun)
	require.ErrorContains(t, err, "iam:PassRole on resource: arn:aws:iam::123456789012:role/linux-node")
	dryRun.DryRun = nil
	assert.Equal(t, "UnsupportedOperation", codeOf(r.ec2.RunInstances(ctx, dryRun)))

	remove := &iam.RemoveRoleFromInstanceProfileInput{InstanceProfileName: name, RoleName: aws.String("linux-node")}
	assert.Equal(t, "DeleteConflict", codeOf(client.DeleteInstanceProfile(ctx, &iam.DeleteInstanceProfileInput{InstanceProfileName: name})))
	assert.Empty(t, codeOf(client.RemoveRoleFromInstanceProfile(ctx, remove)))
	assert.Equal(t, "NoSuchEntity", codeOf(client.RemoveRoleFromInstanceProfile(ctx, remove)))
	assert.Equal(t, []string{"InvalidParameterValue"}, launch())
	assert.Empty(t, codeOf(client.DeleteInstanceProfile(ctx, &iam.DeleteInstanceProfileInput{InstanceProfileName: name})))
	create.Tags[0].Value = aws.String("a,b")
	assert.Equal(t, "ValidationError", codeOf(client.CreateInstanceProfile(ctx, create)))
}

func TestClusterAndAccessEntries(t *testing.T) {
	r, ctx := newRig(t, fakeaws.Options{Cluster: amis.Cluster{Name: "six", Version: "v1.33.2", ServiceCIDR: "fd00::/108"}}), t.Context()
	client := eks.NewFromConfig(r.Config())
	out, err := client.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: aws.String("six")})
	require.NoError(t, err)
	assert.Equal(t, "1.33", *out.Cluster.Version)
	assert.Equal(t, "fd00::/108", *out.Cluster.KubernetesNetworkConfig.ServiceIpv6Cidr)
	assert.Equal(t, r.Cluster().CertificateAuthority, *out.Cluster.CertificateAuthority.Data)
	_, err = client.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: aws.String("other")})
	require.ErrorAs(t, err, new(*ekstypes.ResourceNotFoundException))
	assert.Equal(t, "InvalidAction", codeOf(client.ListClusters(ctx, nil)))

	r.PutRole("team/pathed", "EC2_LINUX")
	r.PutRole("outsider", "")
	for name, want := range map[string]string{"windows-node": "EC2_WINDOWS", "pathed": "EC2_LINUX", "outsider": ""} {
		role, err := iam.NewFromConfig(r.Config()).GetRole(ctx, &iam.GetRoleInput{RoleName: &name})
		require.NoError(t, err)
		entry, err := client.DescribeAccessEntry(ctx, &eks.DescribeAccessEntryInput{ClusterName: aws.String("six"), PrincipalArn: role.Role.Arn})
		if want == "" {
			require.ErrorAs(t, err, new(*ekstypes.ResourceNotFoundException))
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, want, *entry.AccessEntry.Type)
	}
}

func TestParametersAndNewImages(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	client := ssm.NewFromConfig(r.Config())
	const al2023, al2 = "/aws/service/eks/optimized-ami/1.35/amazon-linux-2023/arm64/standard/recommended/image_id",
		"/aws/service/eks/optimized-ami/1.35/amazon-linux-2/recommended/image_id"
	latest := func() ec2types.Image {
		out, err := client.GetParameters(t.Context(), &ssm.GetParametersInput{Names: []string{al2023, al2}})
		require.NoError(t, err)
		assert.Equal(t, []string{al2}, out.InvalidParameters)
		images, err := r.ec2.DescribeImages(t.Context(), &ec2.DescribeImagesInput{ImageIds: []string{*out.Parameters[0].Value}})
		require.NoError(t, err)
		return images.Images[0]
	}
	before := latest()
	assert.Equal(t, ec2types.ArchitectureValuesArm64, before.Architecture)
	r.PublishImages()
	assert.Greater(t, *latest().CreationDate, *before.CreationDate)
	r.PutParameter(al2023, *before.ImageId)
	assert.Equal(t, before, latest())
	assert.Equal(t, "ValidationException", codeOf(client.GetParameters(t.Context(), &ssm.GetParametersInput{Names: slices.Repeat([]string{al2}, 11)})))
}

func TestLooseProductFiltersFindWrongPrices(t *testing.T) {
	client := pricing.NewFromConfig(newRig(t, fakeaws.Options{}).Config())
	input := func(fieldsAndValues ...string) *pricing.GetProductsInput {
		in := &pricing.GetProductsInput{ServiceCode: aws.String("AmazonEC2")}
		for pair := range slices.Chunk(fieldsAndValues, 2) {
			in.Filters = append(in.Filters, pricingtypes.Filter{Type: pricingtypes.FilterTypeTermMatch, Field: &pair[0], Value: &pair[1]})
		}
		return in
	}
	loose := []string{"instanceType", "m5.large", "operatingSystem", "Linux"}
	out, err := client.GetProducts(t.Context(), input(loose...))
	require.NoError(t, err)
	assert.Len(t, out.PriceList, 4)
	out, err = client.GetProducts(t.Context(), input(append(loose, "tenancy", "Shared", "preInstalledSw", "NA", "capacitystatus", "Used")...))
	require.NoError(t, err)
	require.Len(t, out.PriceList, 1)
	assert.Contains(t, out.PriceList[0], `"USD":"0.0960000000"`)

	assert.Equal(t, "InvalidParameterException", codeOf(client.GetProducts(t.Context(), input("colour", "red"))))
	assert.Equal(t, "InvalidParameterException", codeOf(client.GetProducts(t.Context(), &pricing.GetProductsInput{ServiceCode: aws.String("AmazonS3")})))
	assert.Equal(t, "InvalidNextTokenException", codeOf(client.GetProducts(t.Context(), &pricing.GetProductsInput{ServiceCode: aws.String("AmazonEC2"), NextToken: aws.String("x")})))
	assert.Equal(t, "InvalidRegion", codeOf(client.GetProducts(t.Context(), input(), func(o *pricing.Options) { o.Region = "us-east-2" })))
}

func TestQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newRig(t, fakeaws.Options{}), t.Context()
		client, url := sqs.NewFromConfig(r.Config()), aws.String(r.QueueURL())
		receive := func() []sqstypes.Message {
			out, err := client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: url, MaxNumberOfMessages: 10, WaitTimeSeconds: 20})
			require.NoError(t, err)
			return out.Messages
		}
		remove := func(receipt *string) string {
			return codeOf(client.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: url, ReceiptHandle: receipt}))
		}
		time.AfterFunc(time.Millisecond, func() { r.SendMessage("hello") })
		first := receive()
		require.Len(t, first, 1)
		assert.Empty(t, receive())
		r.advance(30 * time.Second)
		second := receive()
		require.Len(t, second, 1)

		assert.Empty(t, remove(first[0].ReceiptHandle))
		assert.Equal(t, []string{"hello"}, r.Messages(), "only the latest receipt deletes")
		assert.Empty(t, remove(second[0].ReceiptHandle))
		assert.Empty(t, r.Messages())
		assert.Equal(t, "ReceiptHandleIsInvalid", remove(aws.String("nonsense")))
		assert.Equal(t, "InvalidParameterValue", codeOf(client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: url, MaxNumberOfMessages: 11})))
		_, err := client.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: aws.String("other")})
		require.ErrorAs(t, err, new(*sqstypes.QueueDoesNotExist))
	})
}

func TestEveryKindOfInterruptionReachesTheProvider(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	kinds := []cloudprovider.InterruptionKind{
		cloudprovider.InterruptionSpot, cloudprovider.InterruptionReservation, cloudprovider.InterruptionMaintenance, cloudprovider.InterruptionStopped,
	}
	for _, kind := range kinds {
		r.Interrupt("aws:///us-east-1a/i-0123456789abcdef0", kind)
	}
	assert.True(t, json.Valid([]byte(r.Messages()[0])))
	notices, err := r.provider(r.NodeClass("default", "")).Interruptions(t.Context())
	require.NoError(t, err)
	assert.Equal(t, kinds, lo.Map(notices, func(n cloudprovider.Interruption, _ int) cloudprovider.InterruptionKind { return n.Kind }))
	assert.Equal(t, "i-0123456789abcdef0", notices[2].InstanceID)
	assert.Equal(t, r.now(), notices[2].Time)
}

func TestOptions(t *testing.T) {
	for want, options := range map[string]fakeaws.Options{
		"mars-1":                 {Region: "mars-1"},
		"Cluster.Version":        {Cluster: amis.Cluster{Version: "new"}},
		"Cluster.ServiceCIDR":    {Cluster: amis.Cluster{ServiceCIDR: "10.0.0.0"}},
		"the catalog is that of": {Region: "eu-west-1", Catalog: smallCatalog(t)},
		"PageSize":               {PageSize: -1},
	} {
		_, err := fakeaws.New(options)
		require.ErrorContains(t, err, want)
	}

	account, err := fakeaws.New(fakeaws.Options{Region: "eu-west-1"})
	require.NoError(t, err)
	subnets, err := ec2.NewFromConfig(account.Config()).DescribeSubnets(t.Context(), nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"eu-west-1a", "eu-west-1b", "eu-west-1c"}, lo.Map(subnets.Subnets, func(s ec2types.Subnet, _ int) string { return *s.AvailabilityZone }))
}
