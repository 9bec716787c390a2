package packing

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/placement"
	"github.com/fleetpack/fleetpack/packing/internal/scaledown"
)

const (
	// maxTemplatePods bounds the pods that templates may stand for, so that a
	// mistyped count is an error and not a crash for lack of memory.
	maxTemplatePods = 1_000_000
	// maxRequestedNodes is twenty times the largest cluster that Kubernetes supports.
	maxRequestedNodes = 100_000
)

// check reports the mistakes that lie with the caller, and not with one pod or pool.
func (in *Input) check() error {
	if twice := lo.FindDuplicatesBy(in.Pools, func(p Pool) string { return p.Name }); len(twice) > 0 {
		return fmt.Errorf("pool %q is listed twice", twice[0].Name)
	}
	c, pods := &in.Cluster, 0
	for i := range in.Templates {
		t := &in.Templates[i]
		if t.Count < 0 || t.Count > maxTemplatePods-pods {
			return fmt.Errorf("template %q: Count is %d, but must not be negative or bring the total over %d", t.Name, t.Count, maxTemplatePods)
		}
		pods += t.Count
	}
	for i, u := range in.Unavailable {
		for _, r := range u.Requirements {
			// Only the operator is checked, since a list can be long and comes with every call.
			if r.Operator != instancetypes.In && r.Validate() != nil {
				return fmt.Errorf("unavailable[%d]: %w", i, r.Validate())
			}
		}
	}
	for _, pool := range slices.Sorted(maps.Keys(in.Growth)) {
		if share := in.Growth[pool]; !(share >= 0 && share <= 1) {
			return fmt.Errorf("growth: pool %q has %v, which is not a share from 0 to 1", pool, share)
		}
	}
	return errors.Join(
		in.Options.check(), in.checkGangs(), checkRequests(in.NodeRequests), checkLaunching(in.Launching),
		noNil("Pods", c.Pods), noNil("Nodes", c.Nodes), noNil("DaemonSets", c.DaemonSets), noNil("Namespaces", c.Namespaces),
		noNil("PersistentVolumes", c.PersistentVolumes), noNil("PersistentVolumeClaims", c.PersistentVolumeClaims),
		noNil("StorageClasses", c.StorageClasses), noNil("CSINodes", c.CSINodes), noNil("LimitRanges", c.LimitRanges),
		noNil("ResourceClaims", c.ResourceClaims), noNil("ResourceClaimTemplates", c.ResourceClaimTemplates),
		noNil("ResourceSlices", c.ResourceSlices), noNil("DeviceClasses", c.DeviceClasses),
		noNil("RuntimeClasses", c.RuntimeClasses), noNil("PriorityClasses", c.PriorityClasses),
	)
}

func noNil[T any](field string, objects []*T) error {
	if at := slices.Index(objects, nil); at >= 0 {
		return fmt.Errorf("cluster: %s[%d] is nil", field, at)
	}
	return nil
}

func (o *Options) check() error {
	for image, architectures := range o.ImageArchitectures {
		if slices.Contains(architectures, "") {
			return fmt.Errorf("options: ImageArchitectures lists an empty architecture for %q", image)
		}
	}
	for i := range o.DeviceTemplates {
		if err := o.DeviceTemplates[i].check(); err != nil {
			return fmt.Errorf("options: DeviceTemplates[%d]: %w", i, err)
		}
	}
	switch {
	case o.MinSpotAlternatives < 0 || o.MinSpotAlternatives > placement.MaxAlternatives:
		return fmt.Errorf("options: MinSpotAlternatives is %d, not between 0 and %d", o.MinSpotAlternatives, placement.MaxAlternatives)
	case o.Effort < EffortLow || o.Effort > EffortHigh:
		return fmt.Errorf("options: Effort is %d, not EffortLow, EffortDefault or EffortHigh", o.Effort)
	case o.Spread.MinNodes < 0:
		return errors.New("options: Spread.MinNodes is negative")
	}
	return nil
}

func checkRequests(requests []NodeRequest) error {
	total, names := 0, map[string]bool{"": true}
	for _, r := range requests {
		if r.Count < 0 || r.Count > maxRequestedNodes-total {
			return fmt.Errorf("node request %q: Count is %d, but must not be negative or bring the total over %d", r.Name, r.Count, maxRequestedNodes)
		}
		if names[r.Name] {
			return fmt.Errorf("node request %q: Name is empty or used twice", r.Name)
		}
		total, names[r.Name] = total+r.Count, true
		err := new(kube.Amounts).AddList(r.Resources)
		for _, requirement := range r.Requirements {
			err = cmp.Or(err, requirement.Validate())
		}
		if err != nil {
			return fmt.Errorf("node request %q: %w", r.Name, err)
		}
	}
	return nil
}

func checkLaunching(nodes []LaunchingNode) error {
	ids := map[string]bool{}
	for _, l := range nodes {
		switch {
		case l.ProviderID == "":
			return fmt.Errorf("a launching node of pool %q has no ProviderID", l.Pool)
		case l.InstanceType == nil:
			return fmt.Errorf("launching node %q has no InstanceType", l.ProviderID)
		case ids[l.ProviderID]:
			return fmt.Errorf("launching node %q is listed twice", l.ProviderID)
		}
		ids[l.ProviderID] = true
	}
	return nil
}

func (in *ScaleDownInput) check() error {
	switch cluster := &in.Input.Cluster; {
	case in.Input.Now.IsZero():
		return errors.New("the input's Now is not set")
	case in.Options.MinSaving < 0:
		return errors.New("option MinSaving is negative")
	case in.Options.MinSavingPercent > 100:
		return errors.New("option MinSavingPercent is over 100")
	case in.Options.UnhealthyAfter < 0:
		return errors.New("option UnhealthyAfter is negative")
	case slices.Contains(cluster.Nodes, nil), slices.Contains(cluster.Pods, nil), slices.Contains(cluster.PodDisruptionBudgets, nil):
		return errors.New("the cluster has a nil node, pod or PodDisruptionBudget")
	}
	for i, proposal := range in.UnderWay {
		if slices.Contains(proposal.Nodes, nil) {
			return fmt.Errorf("UnderWay[%d] has a nil node", i)
		}
	}
	return in.Input.check()
}

func (p *Proposal) check() error {
	switch {
	case !scaledown.Reason(p.Reason).Known():
		return fmt.Errorf("the proposal's reason %q is unknown", p.Reason)
	case len(p.Nodes) == 0 || slices.Contains(p.Nodes, nil):
		return errors.New("the proposal has no nodes, or a nil one")
	case slices.ContainsFunc(p.Replacements, func(n Node) bool { return n.InstanceType == nil }):
		return errors.New("the proposal has a replacement with no instance type")
	}
	return nil
}
