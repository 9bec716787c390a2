package packing

import "k8s.io/apimachinery/pkg/types"

// keepAssignments puts pods back where an earlier plan had them, if the node
// itself still suits them. The rules between pods are left to the replay, since
// the order that made the earlier plan valid is not known here.
func (a *attempt) keepAssignments() {
	if len(a.input.Assignments) == 0 {
		return
	}
	hosts := make(map[string]*host, 2*len(a.nodes))
	for i, node := range a.nodes {
		hosts[node.name], hosts[node.providerID] = a.hosts[i], a.hosts[i]
	}
	delete(hosts, "")
	for _, c := range a.ranked {
		for _, pod := range c.pods {
			h := hosts[a.input.Assignments[types.NamespacedName{Namespace: a.pods[pod].namespace, Name: a.pods[pod].name}]]
			if h != nil && c.reach.Has(h.site) && a.hasRoom(h, c.size, 1) {
				a.place(pod, h)
			}
		}
	}
}
