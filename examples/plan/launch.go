package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/examples/plan/internal/words"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

const clusterName = "example"

// rehearsal is the real AWS provider on an account in memory. To launch for real,
// give awsprovider.New the aws.Config of config.LoadDefaultConfig.
type rehearsal struct {
	*awsprovider.Provider
	account *fakeaws.Account
	classes []amis.NodeClass
}

// launch is what a rehearsal sent.
type launch struct {
	LaunchTemplates []*ec2.CreateLaunchTemplateInput `json:"launchTemplates"`
	Fleets          []*ec2.CreateFleetInput          `json:"fleets"`
	IAMPolicy       json.RawMessage                  `json:"iamPolicy,omitempty"`

	instances []provisioning.Launched
	// images describes the image of each launch template, by the template's name.
	images map[string]string
}

func (r *result) newRehearsal(set *manifests.Set, catalog *instancetypes.Catalog) (*rehearsal, error) {
	cluster := amis.Cluster{Name: clusterName, Version: kubernetesVersion(set.NodeClasses)}
	account, err := fakeaws.New(fakeaws.Options{Catalog: catalog, Cluster: cluster})
	if err != nil {
		return nil, err
	}
	classes := slices.Clone(set.NodeClasses)
	for i := range classes {
		r.complete(&classes[i], account)
		placeByPools(account, &classes[i], set.Pools, catalog)
	}
	if err := account.Prepare(classes...); err != nil {
		return nil, err
	}
	provider, err := awsprovider.New(account.Config(), awsprovider.Options{
		Cluster: cluster, NodeClasses: classes, Catalog: catalog, RateLimitScale: math.Inf(1),
	})
	return &rehearsal{provider, account, classes}, err
}

func (h *rehearsal) launch(ctx context.Context, types instancetypes.InstanceTypeProvider, input packing.Input, plan *packing.Plan) (*launch, error) {
	owner := cloudprovider.Owner{Cluster: clusterName}
	// One launch at a time keeps the requests in the same order on every run.
	provisioner, err := provisioning.New(h, types, provisioning.Options{Owner: owner, MaxConcurrentLaunches: 1})
	if err != nil {
		return nil, err
	}
	round, err := provisioner.Launch(ctx, provisioning.Snapshot{Cluster: input.Cluster, Pools: input.Pools, Templates: input.Templates}, plan)
	errs := []error{err}
	for _, failed := range round.Failed {
		errs = append(errs, fmt.Errorf("%s of the pool %s did not launch: %w", words.Count(len(failed.Planned), "node"), failed.Planned[0].Pool, failed.Err))
	}
	sent := &launch{
		LaunchTemplates: lo.Map(h.account.Calls(fakeaws.CreateLaunchTemplate), func(call fakeaws.Call, _ int) *ec2.CreateLaunchTemplateInput {
			return call.LaunchTemplate
		}),
		Fleets:    lo.Map(h.account.Calls(fakeaws.CreateFleet), func(call fakeaws.Call, _ int) *ec2.CreateFleetInput { return call.Fleet }),
		instances: round.Launched,
	}
	sent.images, err = h.describeImages(ctx, sent.LaunchTemplates)
	errs = append(errs, err)
	if len(h.classes) > 0 {
		sent.IAMPolicy, err = h.policy(owner)
		errs = append(errs, err)
	}
	return sent, errors.Join(errs...)
}

func (h *rehearsal) policy(owner cloudprovider.Owner) ([]byte, error) {
	roles := map[string]string{}
	for _, class := range h.classes {
		if class.Role == "" {
			roles[class.Name] = "ROLE-IN-" + class.InstanceProfile
		}
	}
	return awsprovider.IAMPolicy(awsprovider.PolicyOptions{Owner: owner, Region: h.account.Config().Region, NodeClasses: h.classes, Roles: roles})
}

func (h *rehearsal) describeImages(ctx context.Context, templates []*ec2.CreateLaunchTemplateInput) (map[string]string, error) {
	listed, err := ec2.NewFromConfig(h.account.Config()).DescribeImages(ctx, &ec2.DescribeImagesInput{})
	if err != nil {
		return nil, err
	}
	images := lo.KeyBy(listed.Images, func(image ec2types.Image) string { return aws.ToString(image.ImageId) })
	return lo.SliceToMap(templates, func(template *ec2.CreateLaunchTemplateInput) (string, string) {
		id := aws.ToString(template.LaunchTemplateData.ImageId)
		return aws.ToString(template.LaunchTemplateName), fmt.Sprintf("%s (%s)", id, images[id].Architecture)
	}), nil
}

// kubernetesVersion leaves the choice to the account, unless a class boots AL2.
func kubernetesVersion(classes []amis.NodeClass) string {
	const lastWithAL2 = "1.32"
	for _, class := range classes {
		published := class.Family == amis.AL2 && len(class.Images) == 0
		if published || len(class.Images) > 0 && strings.HasPrefix(class.Images[0].Alias, "al2@") {
			return lastWithAL2
		}
	}
	return ""
}

// placeholder is as in the role "KarpenterNodeRole-${CLUSTER_NAME}", which IAM would refuse.
var placeholder = regexp.MustCompile(`\$\{\w+\}|\$\w+|<[\w-]+>`)

// complete makes up what a class lacks to launch.
func (r *result) complete(class *amis.NodeClass, account *fakeaws.Account) {
	for _, name := range []*string{&class.Role, &class.InstanceProfile} {
		if filled := placeholder.ReplaceAllString(*name, clusterName); filled != *name {
			r.warnf("EC2NodeClass %s: %s has a placeholder, so the launch uses %s", class.Name, *name, filled)
			*name = filled
		}
	}
	if class.ValidateForLaunch() == nil {
		return
	}
	r.warnf("EC2NodeClass %s lacks subnets, security groups or a role, so the launch uses stand-ins", class.Name)
	standIn := account.NodeClass(class.Name, class.Family)
	if len(class.Subnets) == 0 {
		class.Subnets = standIn.Subnets
	}
	if len(class.SecurityGroups) == 0 {
		class.SecurityGroups = standIn.SecurityGroups
	}
	if class.InstanceProfile == "" {
		class.Role = cmp.Or(class.Role, string(class.OS())+"-node")
	}
}
