package awsprovider_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
)

type statement struct {
	Action, Resource []string
	Condition        map[string]map[string][]string
}

// grants returns the policy's statements by action.
func grants(t *testing.T, options awsprovider.PolicyOptions) map[string][]statement {
	t.Helper()
	text, err := awsprovider.IAMPolicy(options)
	require.NoError(t, err)
	var policy struct{ Statement []statement }
	require.NoError(t, json.Unmarshal(text, &policy))
	assert.Less(t, len(strings.Join(strings.Fields(string(text)), "")), 6144, "IAM's limit for a managed policy")
	byAction := map[string][]statement{}
	for _, s := range policy.Statement {
		for _, action := range s.Action {
			byAction[action] = append(byAction[action], s)
		}
	}
	return byAction
}

func TestPolicyAllowsEveryCallAndNoMore(t *testing.T) {
	r := newRig(t)
	r.reserve(1, nil)
	ctx := t.Context()
	lo.Must(r.Catalog(ctx))
	instances := r.launch(r.request(1, instancetypes.Reserved, "m5.large"))
	require.NoError(t, r.Preflight(ctx, owner))
	r.account.Interrupt(instances[0].ID, cloudprovider.InterruptionReservation)
	require.NoError(t, r.Acknowledge(ctx, lo.Must(r.Interruptions(ctx))))
	require.NoError(t, r.Terminate(ctx, owner, providerIDs(instances)))
	r.advance(2 * time.Hour)
	assert.NotEmpty(t, lo.Must(r.DeleteUnusedLaunchTemplates(ctx, owner)))

	granted := grants(t, awsprovider.PolicyOptions{Owner: owner, Region: "us-east-1", NodeClasses: r.options.NodeClasses, InterruptionQueue: "fake"})
	denied, uncalled := lo.Difference(lo.Map(r.account.Calls(), func(call fakeaws.Call, _ int) string { return string(call.Action) }), lo.Keys(granted))
	assert.Empty(t, denied)
	// The first three are implied by other calls, and the last repairs a profile.
	assert.ElementsMatch(t, []string{"ec2:CreateTags", "iam:PassRole", "iam:CreateServiceLinkedRole", "iam:RemoveRoleFromInstanceProfile"}, uncalled)

	assert.Equal(t, []string{owner.ID()}, granted["ec2:TerminateInstances"][0].Condition["StringEquals"]["aws:ResourceTag/fleetpack.io/owner"])
	for _, call := range r.account.Calls(fakeaws.CreateLaunchTemplate) {
		profile := *call.LaunchTemplate.LaunchTemplateData.IamInstanceProfile.Name
		assert.Contains(t, granted["iam:CreateInstanceProfile"][0].Resource, "arn:aws:iam::*:instance-profile/"+profile)
	}
	for _, spec := range r.lastFleet().TagSpecifications {
		assert.Contains(t, spec.Tags, tags("fleetpack.io/owner", owner.ID())[0], "the policy requires the tag on each %s", spec.ResourceType)
	}
}

func TestPolicyResources(t *testing.T) {
	granted := grants(t, awsprovider.PolicyOptions{
		Owner: owner, Region: "cn-north-1", AccountID: "111122223333", InterruptionQueue: "https://sqs.cn-north-1.amazonaws.com.cn/111122223333/notices",
		Roles: map[string]string{"given": "arn:aws-cn:iam::111122223333:role/inner", "own": "team/own"},
		NodeClasses: []amis.NodeClass{
			{Name: "given", InstanceProfile: "p", Family: amis.AL2023, Images: []amis.ImageSelector{{SSMParameter: "/images/ours:3"}},
				Disks: []amis.Disk{{DeviceName: "/dev/xvda", SizeGiB: 20, KMSKeyID: "abc"}}},
			{Name: "own", LaunchTemplates: []amis.CustomTemplate{{ID: "lt-1", Architectures: []instancetypes.Architecture{"amd64"}}}},
		},
	})
	for action, want := range map[string][]string{
		"iam:PassRole":       {"arn:aws-cn:iam::111122223333:role/inner", "arn:aws-cn:iam::111122223333:role/team/own"},
		"ssm:GetParameters":  {"arn:aws-cn:ssm:cn-north-1:111122223333:parameter/images/ours"},
		"kms:CreateGrant":    {"arn:aws-cn:kms:cn-north-1:111122223333:key/abc"},
		"sqs:ReceiveMessage": {"arn:aws-cn:sqs:cn-north-1:111122223333:notices"},
	} {
		assert.Equal(t, want, granted[action][0].Resource)
	}
	assert.Contains(t, granted["ec2:CreateFleet"][0].Resource, "arn:aws-cn:ec2:cn-north-1:111122223333:launch-template/lt-1")
	assert.NotContains(t, granted, "iam:CreateInstanceProfile")
	assert.NotContains(t, granted, "ec2:DescribeCapacityReservations")
}

func TestPolicyRefusesWhatWouldWidenIt(t *testing.T) {
	_, err := awsprovider.IAMPolicy(awsprovider.PolicyOptions{
		Owner: owner, AccountID: "12", NodeClasses: []amis.NodeClass{{Name: "any", Role: "*"}, {Name: "given", InstanceProfile: "p"}},
	})
	for _, want := range []string{`Region: ""`, `AccountID: "12"`, `node class "any": Role`, `node class "given" has no Role`} {
		assert.ErrorContains(t, err, want)
	}
}

func TestPreflightReportsAllThatIsMissing(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.Preflight(t.Context(), owner))

	r.account.PutRole("no-entry", "")
	class := func(name string, family amis.Family, change func(*amis.NodeClass)) amis.NodeClass {
		made := r.account.NodeClass(name, family)
		change(&made)
		return made
	}
	r.options.InterruptionQueue = "missing"
	r.options.NodeClasses = []amis.NodeClass{
		class("a", amis.AL2023, func(c *amis.NodeClass) {
			c.Subnets, c.SecurityGroups = []amis.SubnetSelector{{ID: "subnet-0"}}, []amis.SecurityGroupSelector{{Name: "none"}}
			c.Images, c.Role = []amis.ImageSelector{{Name: "none"}}, "none"
		}),
		class("b", amis.Windows2022, func(c *amis.NodeClass) { c.Role = "linux-node" }),
		class("c", amis.AL2023, func(c *amis.NodeClass) { c.Role = "no-entry" }),
		class("d", amis.AL2023, func(c *amis.NodeClass) { c.Role, c.InstanceProfile = "", "none" }),
		class("e", amis.AL2, func(*amis.NodeClass) {}),
	}
	problems := joined(r.restart().Preflight(t.Context(), owner))
	want := []string{
		"queue missing", `"a": Subnets`, `"a": SecurityGroups`, `"a": Images`, `"a": Role: none does not exist`,
		`"b": role linux-node has an access entry of type EC2_LINUX, and windows nodes need EC2_WINDOWS`,
		`"c": role no-entry has no EC2_LINUX access entry`, `"d": InstanceProfile: none`, `"e": Images`,
	}
	require.Len(t, problems, len(want))
	for i, problem := range problems {
		require.ErrorContains(t, problem, want[i])
		require.ErrorIs(t, problem, cloudprovider.ErrConfiguration)
	}
	assert.Empty(t, r.running())
}

func TestPreflightFindsEachMissingPermission(t *testing.T) {
	for _, action := range []fakeaws.Action{
		fakeaws.DescribeCluster, fakeaws.DescribeAccessEntry, fakeaws.DescribeSubnets, fakeaws.DescribeSecurityGroups, fakeaws.DescribeImages,
		fakeaws.DescribeInstances, fakeaws.DescribeInstanceTypes, fakeaws.DescribeLaunchTemplates, fakeaws.GetParameters, fakeaws.GetRole,
		fakeaws.GetInstanceProfile, fakeaws.CreateInstanceProfile, fakeaws.CreateLaunchTemplate, fakeaws.DeleteLaunchTemplate,
		fakeaws.CreateFleet, fakeaws.RunInstances, fakeaws.CreateTags, fakeaws.PassRole, fakeaws.TerminateInstances, fakeaws.GetQueueURL,
	} {
		r := newRig(t)
		r.launch(r.request(1, spot, "m5.large"))
		r.account.Deny(action)
		problems := joined(r.Preflight(t.Context(), owner))
		require.NotEmpty(t, problems, action)
		for _, problem := range problems {
			var denied *awsprovider.PermissionError
			require.ErrorAs(t, problem, &denied)
			assert.Equal(t, string(action), denied.Action)
		}
		assert.Len(t, r.running(), 1)
	}
}

func TestPreflightFindsDeniedPassRoleOnAnExistingProfile(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.Preflight(t.Context(), owner))
	r.account.DenyPassRole("windows-node")
	problems := joined(r.Preflight(t.Context(), owner))
	require.Len(t, problems, 1)
	assert.Regexp(t, `^node class "windows": not allowed to call iam:PassRole on \S*windows-node`, problems[0].Error())
}

func TestPreflightOutsideEKS(t *testing.T) {
	r := newRig(t)
	r.options.Cluster.Name = "elsewhere"
	require.ErrorContains(t, r.restart().Preflight(t.Context(), owner), `EKS has no cluster "elsewhere"`)
	r.options.Cluster = r.account.Cluster()
	r.options.Cluster.Name = "elsewhere"
	require.NoError(t, r.restart().Preflight(t.Context(), owner))
	assert.False(t, slices.ContainsFunc(r.account.Calls(), func(call fakeaws.Call) bool { return call.Action == fakeaws.DescribeAccessEntry }))
}
