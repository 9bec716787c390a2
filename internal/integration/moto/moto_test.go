// Package moto runs the AWS provider against moto_server, an implementation of
// AWS's wire protocols that shares nothing with package fakeaws.
package moto

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/integration/harness"
)

func startMoto(t *testing.T) aws.Config {
	port := harness.FreePorts(t, 1)[0]
	server := exec.Command(harness.Binary(t, "moto_server"), "-H", "127.0.0.1", "-p", strconv.Itoa(port))
	server.Env = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true")
	harness.Start(t, server).WaitForPort(t, port)
	return aws.Config{
		Region:       "us-east-1",
		BaseEndpoint: aws.String(fmt.Sprintf("http://127.0.0.1:%d", port)),
		Credentials:  credentials.NewStaticCredentialsProvider("test", "test", ""),
		// moto ignores client tokens, and answers every Pricing call with an error.
		RetryMaxAttempts: 1,
	}
}

// prepare makes a network, a role, a cluster and a queue. It returns a class
// that uses them, and the class's images.
func prepare(t *testing.T, config aws.Config) (amis.NodeClass, map[instancetypes.Architecture]string) {
	ctx, client := t.Context(), ec2.NewFromConfig(config)
	tagged := func(kind ec2types.ResourceType) []ec2types.TagSpecification {
		return []ec2types.TagSpecification{{ResourceType: kind, Tags: []ec2types.Tag{{Key: aws.String("discovery"), Value: aws.String("demo")}}}}
	}
	vpc := lo.Must(client.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: aws.String("10.0.0.0/16")})).Vpc.VpcId
	var subnetIDs []string
	for i, zone := range []string{"us-east-1a", "us-east-1b"} {
		subnetIDs = append(subnetIDs, *lo.Must(client.CreateSubnet(ctx, &ec2.CreateSubnetInput{
			VpcId: vpc, AvailabilityZone: &zone, CidrBlock: aws.String(fmt.Sprintf("10.0.%d.0/24", i)), TagSpecifications: tagged("subnet"),
		})).Subnet.SubnetId)
	}
	lo.Must(client.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
		VpcId: vpc, GroupName: aws.String("nodes"), Description: aws.String("nodes"), TagSpecifications: tagged("security-group"),
	}))
	role := lo.Must(iam.NewFromConfig(config).CreateRole(ctx, &iam.CreateRoleInput{RoleName: aws.String("nodes"), AssumeRolePolicyDocument: aws.String("{}")}))
	lo.Must(eks.NewFromConfig(config).CreateCluster(ctx, &eks.CreateClusterInput{
		Name: aws.String("demo"), Version: aws.String("1.33"), RoleArn: role.Role.Arn,
		ResourcesVpcConfig:      &ekstypes.VpcConfigRequest{SubnetIds: subnetIDs},
		KubernetesNetworkConfig: &ekstypes.KubernetesNetworkConfigRequest{ServiceIpv4Cidr: aws.String("172.20.0.0/16")},
	}))

	// moto has no EKS images, so any of Amazon's stand in.
	images := map[instancetypes.Architecture]string{}
	for _, image := range lo.Must(client.DescribeImages(ctx, &ec2.DescribeImagesInput{Owners: []string{"amazon"}})).Images {
		if architecture, ok := map[ec2types.ArchitectureValues]instancetypes.Architecture{
			"x86_64": instancetypes.AMD64, "arm64": instancetypes.ARM64,
		}[image.Architecture]; ok && image.Platform == "" {
			images[architecture] = *image.ImageId
		}
	}
	require.Len(t, images, 2)
	lo.Must(ssm.NewFromConfig(config).PutParameter(ctx, &ssm.PutParameterInput{
		Name: aws.String("/images/arm64"), Value: aws.String(images[instancetypes.ARM64]), Type: "String",
	}))
	return amis.NodeClass{
		Name: "default", Family: amis.AL2023, Role: "nodes",
		Images:         []amis.ImageSelector{{ID: images[instancetypes.AMD64]}, {SSMParameter: "/images/arm64"}},
		Subnets:        []amis.SubnetSelector{{Tags: map[string]string{"discovery": "demo"}}},
		SecurityGroups: []amis.SecurityGroupSelector{{Tags: map[string]string{"discovery": "*"}}},
	}, images
}

func TestProviderOnMoto(t *testing.T) {
	config := startMoto(t)
	class, images := prepare(t, config)
	ctx, owner := t.Context(), cloudprovider.Owner{Cluster: "demo"}
	queueURL := lo.Must(sqs.NewFromConfig(config).CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: aws.String("notices")})).QueueUrl
	// moto's certificate authority is not PEM.
	authority := base64.StdEncoding.EncodeToString([]byte("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"))
	options := awsprovider.Options{
		Cluster: amis.Cluster{Name: "demo", CertificateAuthority: authority}, NodeClasses: []amis.NodeClass{class}, InterruptionQueue: "notices",
	}
	provider, err := awsprovider.New(config, options)
	require.NoError(t, err)

	all, err := provider.InstanceTypes(ctx, "default")
	require.NoError(t, err)
	assert.Greater(t, len(all), 1000)
	types := lo.KeyBy(all, func(it instancetypes.InstanceType) string { return it.Name })
	large := types["m5.large"]
	assert.Equal(t, "1930m", large.Allocatable.Cpu().String())
	assert.Equal(t, "6903Mi", large.Allocatable.Memory().String())
	onDemand := func(name string) instancetypes.Alternative {
		it := types[name]
		return instancetypes.Alternative{InstanceType: &it, Offerings: lo.Filter(it.Offerings, func(o instancetypes.Offering, _ int) bool {
			return o.CapacityType == instancetypes.OnDemand
		})}
	}
	assert.Equal(t, []instancetypes.Offering{
		{Zone: "us-east-1a", ZoneID: "use1-az6", CapacityType: "on-demand", OS: "linux", Price: 96_000, Estimated: true},
		{Zone: "us-east-1b", ZoneID: "use1-az1", CapacityType: "on-demand", OS: "linux", Price: 96_000, Estimated: true},
	}, onDemand("m5.large").Offerings, "the snapshot's price, in the subnets' zones")

	request := cloudprovider.LaunchRequest{
		Owner: owner, Key: "first", Count: 2, Pool: "general", NodeClass: "default", Notes: map[string]string{"why": "a <test> & more"},
		Alternatives: []instancetypes.Alternative{onDemand("c6g.medium"), onDemand("m5.2xlarge")},
	}
	result, err := provider.Launch(ctx, request)
	require.NoError(t, err)
	require.Len(t, result.Instances, 2)
	first := result.Instances[0]
	assert.Equal(t, "c6g.medium", first.InstanceType)
	assert.Equal(t, "aws:///"+first.Zone+"/"+first.ID, first.ProviderID)
	assert.NotEmpty(t, first.HostName)
	assert.Equal(t, request.Notes, first.Notes)

	t.Run("one fleet has a template for each architecture", func(t *testing.T) {
		client := ec2.NewFromConfig(config)
		fleets := lo.Must(client.DescribeFleets(ctx, &ec2.DescribeFleetsInput{})).Fleets
		require.Len(t, fleets, 1)
		booted := map[ec2types.InstanceType]string{}
		for _, group := range fleets[0].LaunchTemplateConfigs {
			data := lo.Must(client.DescribeLaunchTemplateVersions(ctx, &ec2.DescribeLaunchTemplateVersionsInput{
				LaunchTemplateName: group.LaunchTemplateSpecification.LaunchTemplateName,
			})).LaunchTemplateVersions[0].LaunchTemplateData
			booted[group.Overrides[0].InstanceType] = *data.ImageId
			assert.Contains(t, string(lo.Must(base64.StdEncoding.DecodeString(*data.UserData))), "172.20.0.0/16")
			profile := lo.Must(iam.NewFromConfig(config).GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: data.IamInstanceProfile.Name}))
			assert.Equal(t, "nodes", *profile.InstanceProfile.Roles[0].RoleName)
		}
		assert.Equal(t, map[ec2types.InstanceType]string{"c6g.medium": images["arm64"], "m5.2xlarge": images["amd64"]}, booted)
	})

	options.Catalog = lo.Must(instancetypes.Snapshot("us-east-1"))
	restarted, err := awsprovider.New(config, options)
	require.NoError(t, err)
	t.Run("a resend after a restart finds the instances by their tags", func(t *testing.T) {
		request.Resend = true
		again, err := restarted.Launch(ctx, request)
		require.NoError(t, err)
		assert.Equal(t, result.Instances, again.Instances)
	})

	t.Run("a restart reuses the profile and templates", func(t *testing.T) {
		other := request
		other.Key, other.Count, other.Resend = "second", 1, false
		_, err := restarted.Launch(ctx, other)
		require.NoError(t, err)
		assert.Len(t, lo.Must(iam.NewFromConfig(config).ListInstanceProfiles(ctx, &iam.ListInstanceProfilesInput{})).InstanceProfiles, 1)
		assert.Len(t, lo.Must(ec2.NewFromConfig(config).DescribeLaunchTemplates(ctx, &ec2.DescribeLaunchTemplatesInput{})).LaunchTemplates, 2)
	})

	t.Run("interruptions", func(t *testing.T) {
		body := fmt.Sprintf(`{"source":"aws.ec2","detail-type":"EC2 Spot Instance Interruption Warning","detail":{"instance-id":%q}}`, first.ID)
		lo.Must(sqs.NewFromConfig(config).SendMessage(ctx, &sqs.SendMessageInput{QueueUrl: queueURL, MessageBody: &body}))
		notices, err := provider.Interruptions(ctx)
		require.NoError(t, err)
		require.Len(t, notices, 1)
		assert.Equal(t, first.ID, notices[0].InstanceID)
		require.NoError(t, provider.Acknowledge(ctx, notices))
	})

	t.Run("list and terminate", func(t *testing.T) {
		listed, err := provider.List(ctx, owner)
		require.NoError(t, err)
		require.Len(t, listed, 3)
		ids := lo.Map(listed, func(instance cloudprovider.Instance, _ int) string { return instance.ProviderID })
		require.ErrorIs(t, provider.Terminate(ctx, cloudprovider.Owner{Cluster: "other"}, ids), cloudprovider.ErrNotOwned)
		for range 2 {
			require.NoError(t, provider.Terminate(ctx, owner, append(ids, "aws:///us-east-1a/i-0123456789abcdef0")))
		}
		listed, err = lo.Must(awsprovider.New(config, options)).List(ctx, owner)
		require.NoError(t, err)
		assert.Empty(t, listed)
	})
}
