package compile

import (
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/device"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// deviceLists are the lists of device objects as they last were.
type deviceLists struct {
	claims    seen[resourcev1.ResourceClaim]
	templates seen[resourcev1.ResourceClaimTemplate]
	slices    seen[resourcev1.ResourceSlice]
	classes   seen[resourcev1.DeviceClass]
}

func (l *deviceLists) update(earlier *device.Store, in *Input) *device.Store {
	o := dra.Objects{Claims: in.Objects.ResourceClaims, Templates: in.Objects.ResourceClaimTemplates, Slices: in.Objects.ResourceSlices, Classes: in.Objects.DeviceClasses}
	changes := [...]bool{l.claims.update(o.Claims), l.templates.update(o.Templates), l.slices.update(o.Slices), l.classes.update(o.Classes)}
	return device.NewStore(earlier, o, slices.Contains(changes[:], true), in.DeviceMatcher, in.DeviceTemplates)
}

// lazyFleet puts the work off until a pod needs devices.
func (c *Cluster) lazyFleet() func() *device.Fleet {
	return sync.OnceValue(func() *device.Fleet {
		daemons := lo.Map(c.daemons.pods, func(_ *constraint.Pod, i int) device.Daemon {
			return device.Daemon{Daemon: &c.daemons.List[i], Object: c.daemons.pods[i].Object}
		})
		return device.NewFleet(c.devices, c.Supply, daemons, lo.Map(c.Nodes, func(n *Node, _ int) device.Host { return c.hostOf(n) }))
	})
}

func (c *Cluster) hostOf(n *Node) device.Host {
	return device.Host{Node: &n.Node, Object: n.Object, Type: n.Type, Booting: n.booting, Launching: n.Launching != nil, Pods: func() (pods []device.Pod) {
		for _, pod := range n.Residents.Pods {
			pods = append(pods, device.Pod{Object: pod.Object, Requests: &pod.Requests})
		}
		for _, d := range n.missing {
			pods = append(pods, device.Pod{Object: c.daemons.pods[d].Object, Requests: &c.daemons.List[d].Requests})
		}
		return pods
	}}
}

// surveyDevices adds their devices to the requests of the shapes. It returns nil if none needs any.
func (p *Problem) surveyDevices(demands *device.Demands, s *shapes) *device.Survey {
	if demands.Empty() {
		return nil
	}
	c := p.Cluster
	hosts := lo.Map(c.Nodes, func(n *Node, i int) device.Presence {
		return device.Presence{Host: c.hostOf(n), Open: p.Change.States[i] == Open && !n.Closed}
	})
	for _, a := range slices.Concat(p.Change.Arrivals, p.Nominated) {
		hosts[a.Node].Arriving = append(hosts[a.Node].Arriving, device.Pod{Object: a.Pod.Object, Requests: &a.Pod.Requests})
	}
	moving := lo.SomeBy(lo.Range(len(p.Pods)), func(id int) bool {
		return s.of[id] != nil && s.of[id].needs.demand != nil && p.Pods[id].Object.Spec.NodeName != ""
	})
	survey := demands.Survey(c.fleet(), hosts, moving)
	for _, shape := range lo.Uniq(s.of) {
		if shape != nil && shape.needs.demand != nil {
			shape.requests.Add(&shape.needs.demand.Takes)
			s.resources = s.resources.With(&shape.requests)
		}
	}
	return survey
}

// reachDevices narrows the pod's reach to where its devices are.
func (n *Needs) reachDevices(survey *device.Survey, t *target.Table) {
	if n.Equipped = t.All; n.demand == nil {
		return
	}
	n.Equipped, n.Unequipped = survey.Reach(n.demand, t), survey.Miss(n.demand)
	if n.Reach = n.Reach.And(n.Equipped); n.fault == nil {
		n.fault = survey.Fault(n.demand)
	}
}

// Charge returns what a node takes from a limit. It does not report the devices of a DRA driver
// as a resource, nor those of a device plugin that is down, and costs as much. But of its type's
// network interfaces it has only those that it reports, unless a driver hands them out.
func (c *Cluster) Charge(limit target.Limit, n *Node) int64 {
	amount := limit.ChargeFor(&n.Capacity)
	if amount != 0 || n.Type == nil {
		return amount
	}
	if strings.HasPrefix(string(limit.Resource), "vpc.amazonaws.com/") && (c.devices == nil || c.devices.ClassFor(limit.Resource) == nil) {
		return 0
	}
	return limit.ChargeForType(n.Type)
}
