package packing

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/device"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/scaledown"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

func (in *Input) internal() *compile.Input {
	o := &in.Options
	shortages := lo.GroupByMap(in.Unavailable, func(u Unavailability) (types.NamespacedName, target.Shortage) {
		if u.Gang.Name != "" {
			u.Gang.Namespace = kube.Namespace(u.Gang.Namespace)
		}
		return u.Gang, target.Shortage{Pool: u.Pool, NodeClass: u.NodeClass, Requirements: u.Requirements, Cause: reason.Miss{Code: reason.Code(u.Code), Message: u.Message}}
	})
	return &compile.Input{
		Objects: compile.Objects(in.Cluster), InstanceTypes: in.InstanceTypes, Headroom: expand(in.Templates),
		Pools: lo.Map(in.Pools, func(p Pool, _ int) target.PoolSpec {
			return target.PoolSpec{
				Name: p.Name, NodeClass: p.NodeClass, Weight: p.Weight, Requirements: p.Requirements, Labels: p.Labels, Taints: p.Taints,
				StartupTaints: p.StartupTaints, Limits: p.Limits, MaxPremiumPercent: p.MaxPremiumPercent, Static: p.Replicas != nil, Fault: p.check(),
			}
		}),
		Shortages: shortages[types.NamespacedName{}], GangShortages: shortages, Gangs: in.declaredGangs(),
		Requests:  lo.Map(in.NodeRequests, func(r NodeRequest, _ int) compile.NodeRequest { return compile.NodeRequest(r) }),
		Launching: lo.Map(in.Launching, func(l LaunchingNode, _ int) compile.Launching { return compile.Launching(l) }),
		Growth:    in.Growth, Assignments: in.Assignments, Leaving: in.Leaving, Opened: in.Opened, OwnerID: in.OwnerID, Now: in.Now,
		DeviceMatcher: o.DeviceMatcher, DeviceTemplates: convert(o.DeviceTemplates, func(t DeviceTemplate) device.Template { return device.Template(t) }),
		Options: compile.Options{
			Effort: int(o.Effort), IgnorePreferences: o.IgnorePreferences, SpotAlternatives: cmp.Or(o.MinSpotAlternatives, 5),
			MinNodes: o.Spread.MinNodes, TolerateExtendedResources: o.TolerateExtendedResources, ImageArchitectures: o.ImageArchitectures,
		},
	}
}

func expand(templates []PodTemplate) (pods []*corev1.Pod) {
	for i := range templates {
		t := &templates[i]
		for n := range t.Count {
			pods = append(pods, &corev1.Pod{Spec: t.Template.Spec, ObjectMeta: metav1.ObjectMeta{
				Namespace: kube.Namespace(cmp.Or(t.Namespace, t.Template.Namespace)), Name: t.Name + "-" + strconv.Itoa(n),
				Labels: t.Template.Labels, Annotations: t.Template.Annotations,
			}})
		}
	}
	return pods
}

// internal checks and compiles the input, with some nodes as they were before they began to go.
func (in *ScaleDownInput) internal(ctx context.Context, cache *Cache, resumed []*corev1.Node) (out scaledown.Input, err error) {
	if out.Options, err = in.Options.internal(); err != nil {
		return out, err
	}
	if err := in.check(); err != nil {
		return out, err
	}
	input := in.Input.internal()
	out.Growth, input.Growth, input.Resumed = input.Growth, nil, lo.Map(resumed, func(node *corev1.Node, _ int) string { return node.Name })
	out.Policies = map[string]*scaledown.Policy{}
	for i, p := range in.Input.Pools {
		d := p.Disruption
		out.Policies[p.Name] = &scaledown.Policy{
			Replicas: p.Replicas, Fault: input.Pools[i].Fault, Consolidation: string(d.Consolidation),
			RemovesEmpty: d.Consolidation != NeverConsolidate, MovesPods: d.Consolidation != WhenEmpty, Balanced: d.Consolidation == Balanced,
			ConsolidateAfter: d.ConsolidateAfter, ExpireAfter: d.ExpireAfter, TerminationGracePeriod: d.TerminationGracePeriod,
			Allowed: func(reason scaledown.Reason, nodes int) int {
				return d.allowed(DisruptionReason(reason), nodes, in.Input.Now)
			},
		}
	}
	out.Facts = func(node string) scaledown.Facts {
		f := in.Facts[node]
		return scaledown.Facts{
			LaunchedAt: f.LaunchedAt, PodsChangedAt: f.PodsChangedAt, ImpairedSince: f.ImpairedSince, BusyUntil: f.BusyUntil, Moved: f.Moved, NodeClass: f.NodeClass, Revision: f.Revision,
			PoolChanged: f.PoolChanged, Gone: f.Gone, Interrupted: f.Interrupted, Closed: f.Closed, Request: (*compile.NodeRequest)(f.Request),
			Drift: f.Drift, DriftVeto: f.DriftVeto, Settled: f.Settled, Veto: f.Veto,
		}
	}
	out.UnderWay = lo.Map(in.UnderWay, func(p Proposal, _ int) scaledown.Ongoing { return p.internal() })
	out.Cluster, err = cache.compiled.Compile(ctx, input)
	return out, err
}

func (o *ScaleDownOptions) internal() (scaledown.Options, error) {
	repair, err := o.Repair.internal()
	return scaledown.Options{
		MinSaving: cmp.Or(o.MinSaving, instancetypes.Dollar/1000), MinSavingPercent: max(cmp.Or(o.MinSavingPercent, 5), 0),
		MinNodeAge: cmp.Or(o.MinNodeAge, 5*time.Minute), UnhealthyAfter: cmp.Or(o.UnhealthyAfter, 30*time.Minute),
		ConsolidateJobs: o.ConsolidateJobs, AvoidTightFits: o.AvoidTightFits, Repair: repair,
		EvictionCost: max(cmp.Or(o.EvictionCost, instancetypes.Dollar/500), 0), NoSteering: o.NoSteering, MergeInSteps: o.MergeInSteps,
	}, err
}

func (p *Proposal) internal() scaledown.Ongoing {
	o := scaledown.Ongoing{Reason: scaledown.Reason(p.Reason), Nodes: p.Nodes, Launched: p.Launched, LaterSaving: p.LaterSaving}
	if len(p.Existing) > 0 {
		o.Existing = lo.SliceToMap(p.Existing, func(e ExistingNode) (string, []*corev1.Pod) { return e.Name, e.Pods })
	}
	for _, n := range p.Replacements {
		o.Replacements = append(o.Replacements, scaledown.Replacement{
			Node:    compile.Launching{Pool: n.Pool, InstanceType: n.InstanceType, Offering: n.Offering, Labels: n.Labels},
			Dearest: scaledown.Dearest(n.Offering, n.Alternatives), Pods: n.Pods,
		})
	}
	return o
}
