package target

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
)

// Vector holds an amount of each of a table's [Resources].
type Vector = cutstock.Vector

// Every vector starts with these resources.
const (
	CPU = iota
	Memory
	Pods
	commonResources
)

// attachmentPrefix makes a resource of each CSI driver's volume attachments.
const attachmentPrefix = "volumes of "

// Attachments names the resource that a volume of a CSI driver takes one of.
func Attachments(driver string) corev1.ResourceName {
	return corev1.ResourceName(attachmentPrefix + driver)
}

// Resources numbers those that a plan deals in.
type Resources []corev1.ResourceName

// CommonResources returns those that every plan deals in.
func CommonResources() Resources {
	return Resources{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods}
}

// With adds the resources of some requests.
func (rs Resources) With(requests *kube.Amounts) Resources {
	for _, other := range requests.Others {
		if at, known := slices.BinarySearch(rs[commonResources:], other.Name); !known {
			rs = slices.Insert(rs, commonResources+at, other.Name)
		}
	}
	return rs
}

// Zero returns a new vector.
func (rs Resources) Zero() Vector { return make(Vector, len(rs)) }

// Vector leaves out the resources that the plan does not deal in.
func (rs Resources) Vector(amounts *kube.Amounts) Vector { return rs.fill(rs.Zero(), amounts) }

func (rs Resources) fill(v Vector, amounts *kube.Amounts) Vector {
	v[CPU], v[Memory], v[Pods] = amounts.CPU, amounts.Memory, amounts.Pods
	for d := commonResources; d < len(rs); d++ {
		v[d] = amounts.Of(rs[d])
	}
	return v
}

// List leaves out zeros, and the resources that only the plan knows.
func (rs Resources) List(amounts Vector) corev1.ResourceList {
	list := make(corev1.ResourceList, len(rs))
	for d, name := range rs {
		if amounts[d] > 0 && !strings.HasPrefix(string(name), attachmentPrefix) && !strings.HasPrefix(string(name), devicePrefix) {
			list[name] = kube.Quantity(name, amounts[d])
		}
	}
	return list
}

// limitVolumes sets how many attachments a node allows.
func (rs Resources) limitVolumes(supply Vector, limits map[string]int) {
	for d := commonResources; d < len(rs); d++ {
		if driver, isAttachment := strings.CutPrefix(string(rs[d]), attachmentPrefix); isAttachment {
			supply[d] = kube.Unlimited
			if limit, limited := limits[driver]; limited {
				supply[d] = int64(max(limit, 0))
			}
		}
	}
}

// vectors returns many that are allocated as one.
func (rs Resources) vectors(count int) []Vector {
	all, vectors := make(Vector, count*len(rs)), make([]Vector, count)
	for i := range vectors {
		vectors[i] = all[i*len(rs) : (i+1)*len(rs) : (i+1)*len(rs)]
	}
	return vectors
}

func (rs Resources) sign() (key signature.Key) {
	for _, name := range rs {
		key = key.Text(string(name))
	}
	return key.Text("")
}

// rooms has the price of each member of a space, and the room that it has for pods.
type rooms struct {
	bins     []cutstock.Bin
	searches map[*subset]*search
}

// supplyOf returns the allocatable of each type.
func (l *Listing) supplyOf(rs Resources) []Vector {
	return signature.Intern(l.supplies, rs.sign(), func() []Vector {
		supplies := rs.vectors(len(l.types))
		for i, t := range l.types {
			for d, name := range rs {
				supplies[i][d] = kube.Amount(name, t.Allocatable[name])
			}
			rs.limitVolumes(supplies[i], t.VolumeLimits)
		}
		return supplies
	})
}

func (l *Listing) roomsFor(rs Resources, groups []*DaemonGroup) *rooms {
	key := rs.sign()
	for _, g := range groups {
		key = key.Number(int64(g.members.id)).Numbers(rs.Vector(&g.Requests))
	}
	return signature.Intern(l.rooms, key, func() *rooms {
		r, supplies := &rooms{bins: make([]cutstock.Bin, l.size), searches: map[*subset]*search{}}, l.supplyOf(rs)
		for _, g := range groups {
			load, byType := rs.Vector(&g.Requests), rs.vectors(len(l.types))
			for i, room := range byType {
				for d, supply := range supplies[i] {
					// A new node must hold its daemons, or its room stays negative and nothing fits. But a
					// daemon that wants a device which the type lacks will never run, and must not block it.
					if d < commonResources || supply > 0 {
						room[d] = supply - load[d]
					}
				}
			}
			for i := range g.members.All() {
				r.bins[i] = cutstock.Bin{Price: int64(l.offerings[i].Price), Room: byType[l.typeOf[i]]}
			}
		}
		return r
	})
}

// roomsFor also charges the nodes for pods that are on their way to them.
func (ns *Nodes) roomsFor(rs Resources, arriving map[int]*kube.Amounts) *rooms {
	load := rs.Zero()
	take := func(room Vector, requests *kube.Amounts) Vector {
		for d, amount := range rs.fill(load, requests) {
			room[d] = max(room[d]-amount, 0)
		}
		return room
	}
	r := signature.Intern(ns.rooms, rs.sign(), func() *rooms {
		bins := make([]cutstock.Bin, ns.size)
		for i, room := range rs.vectors(ns.size) {
			rs.limitVolumes(rs.fill(room, &ns.list[i].Allocatable), ns.list[i].VolumeLimits)
			bins[i].Room = take(room, &ns.list[i].Requested)
		}
		return &rooms{bins, map[*subset]*search{}}
	})
	if len(arriving) > 0 {
		r = &rooms{slices.Clone(r.bins), map[*subset]*search{}}
	}
	for i, requests := range arriving {
		r.bins[i].Room = take(slices.Clone(r.bins[i].Room), requests)
	}
	return r
}
