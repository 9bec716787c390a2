package plancheck

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

const maxAlternatives = 60

// checkNode checks all that can be said of a planned node on its own.
func (s *snapshot) checkNode(node *packing.Node) error {
	pool := s.pool(node.Pool)
	if len(node.Pods) == 0 && node.Request == "" && pool.Replicas == nil {
		return errors.New("nothing needs it")
	}
	for key, value := range s.poolLabels(pool) {
		if got, ok := node.Labels[key]; !ok || got != value {
			return fmt.Errorf("it lacks the label %s=%s", key, value)
		}
	}
	if err := errors.Join(checkRanking(node), s.checkMinValues(node), s.checkRequested(node)); err != nil {
		return err
	}
	for _, alternative := range node.Alternatives {
		for _, offering := range alternative.Offerings {
			if err := s.checkOffering(node, alternative.InstanceType, offering); err != nil {
				return fmt.Errorf("as %s %s in %s: %w", offering.CapacityType, alternative.InstanceType.Name, offering.Zone, err)
			}
		}
	}
	return nil
}

func (s *snapshot) poolLabels(pool *packing.Pool) map[string]string {
	labels := map[string]string{instancetypes.LabelNodePool: pool.Name}
	if s.OwnerID != "" {
		labels[nodelabels.Owner] = s.OwnerID
	}
	fill(&labels, pool.Labels)
	return labels
}

func checkRanking(node *packing.Node) error {
	if first := node.Alternatives[0]; first.InstanceType.Name != node.InstanceType.Name || first.Offerings[0] != node.Offering {
		return errors.New("its alternatives do not start with its first choice")
	}
	if len(node.Alternatives) > maxAlternatives {
		return fmt.Errorf("it has %d alternatives", len(node.Alternatives))
	}
	names, previous := sets.New[string](), node.Offering.Price
	for _, alternative := range node.Alternatives {
		name, offerings := alternative.InstanceType.Name, alternative.Offerings
		if names.Has(name) || sets.New(offerings...).Len() != len(offerings) {
			return fmt.Errorf("%s or one of its offerings is listed twice", name)
		}
		if offerings[0].Price < previous || !slices.IsSortedFunc(offerings, byPrice) {
			return fmt.Errorf("%s is not listed cheapest first", name)
		}
		names.Insert(name)
		previous = offerings[0].Price
	}
	return nil
}

func byPrice(a, b instancetypes.Offering) int { return int(a.Price - b.Price) }

// checkMinValues exempts a reserved node, whose capacity is certain.
func (s *snapshot) checkMinValues(node *packing.Node) error {
	if node.Offering.CapacityType == instancetypes.Reserved {
		return nil
	}
	for _, requirement := range s.pool(node.Pool).Requirements {
		if requirement.MinValues == 0 {
			continue
		}
		values := sets.New[string]()
		for _, alternative := range node.Alternatives {
			for _, offering := range alternative.Offerings {
				if value, ok := NodeLabels("", node.Labels, alternative.InstanceType, offering)[requirement.Key]; ok {
					values.Insert(value)
				}
			}
		}
		// A node has one market, and its pods may tie it to one zone. There the pool's variety is enough.
		if key := requirement.Key; key == corev1.LabelTopologyZone || key == instancetypes.LabelZoneID || key == instancetypes.LabelCapacityType {
			values.Insert(s.poolValues(node, key)...)
		}
		if values.Len() < requirement.MinValues {
			return fmt.Errorf("minValues of %s is %d, but it has %v", requirement.Key, requirement.MinValues, sets.List(values))
		}
	}
	return nil
}

// poolValues lists a label's value for each offering that the node's pool allows.
func (s *snapshot) poolValues(node *packing.Node, key string) (values []string) {
	for _, t := range s.InstanceTypes[node.NodeClass] {
		for _, offering := range t.Offerings {
			if labels := NodeLabels("", node.Labels, &t, offering); t.Exclusion == nil && s.pool(node.Pool).Requirements.Matches(labels) {
				values = append(values, labels[key])
			}
		}
	}
	return values
}

func (s *snapshot) checkRequested(node *packing.Node) error {
	want := s.requested(node)
	for name := range sets.KeySet(want).Union(sets.KeySet(node.Requested)) {
		if strings.HasPrefix(string(name), resourcev1.ResourceDeviceClassPrefix) {
			continue // claims show there too
		}
		if got := node.Requested[name]; got.Cmp(want[name]) != 0 {
			return fmt.Errorf("its Requested has %s of %s, not %s", &got, name, new(want[name]))
		}
	}
	return nil
}

// requested sums the requests of a node's pods and of its first choice's daemons.
func (s *snapshot) requested(node *packing.Node) corev1.ResourceList {
	pods := s.newHost("new", node, node.InstanceType, node.Offering).Pods
	for _, pod := range node.Pods {
		pods = append(pods, s.admitted(pod))
	}
	return Requests(pods...)
}

func (s *snapshot) checkOffering(node *packing.Node, t *instancetypes.InstanceType, offering instancetypes.Offering) error {
	if err := s.checkPurchase(node, t, offering); err != nil {
		return err
	}
	host := s.newHost("new", node, t, offering)
	if err := checkLabels(s.pool(node.Pool), node, host); err != nil {
		return err
	}
	if node.Request != "" {
		if err := s.checkRequest(node, host); err != nil {
			return err
		}
	}
	world := s.emptyWorld()
	for _, pod := range node.Pods {
		if err := world.localRefusal(s.admitted(pod), host); err != nil {
			return fmt.Errorf("pod %s: %w", Key(pod), err)
		}
		world.Bind(pod, host)
	}
	return nil
}

// checkPurchase checks that an offering is for sale, on terms that the pool accepts.
func (s *snapshot) checkPurchase(node *packing.Node, t *instancetypes.InstanceType, offering instancetypes.Offering) error {
	listed, premium := s.instanceType(node.NodeClass, t.Name), s.pool(node.Pool).MaxPremiumPercent
	switch {
	case listed == nil || !slices.Contains(listed.Offerings, offering):
		return errors.New("the node class has no such offering")
	case listed.Exclusion != nil:
		return errors.New("the type is excluded")
	case offering.Unavailable:
		return errors.New("the offering is unavailable")
	case offering.CapacityType != node.Offering.CapacityType:
		return errors.New("the first choice has another capacity type")
	case premium != nil && offering.Price*100 > node.Offering.Price*instancetypes.Price(100+*premium):
		return fmt.Errorf("%s is a premium of over %d%% on %s", offering.Price, *premium, node.Offering.Price)
	}
	return nil
}

// checkLabels checks that a host is one of the pool's, and that its own labels leave room for the plan's.
func checkLabels(pool *packing.Pool, node *packing.Node, host *Host) error {
	for key, value := range node.Labels {
		if got := host.Node.Labels[key]; got != value {
			return fmt.Errorf("label %s is %q, not %q", key, got, value)
		}
	}
	for _, requirement := range pool.Requirements {
		if requirement.Validate() != nil || !(instancetypes.Requirements{requirement}).Matches(host.Node.Labels) {
			return fmt.Errorf("the pool requires %s", requirement)
		}
	}
	return nil
}

func (s *snapshot) checkRequest(node *packing.Node, host *Host) error {
	i := slices.IndexFunc(s.NodeRequests, func(r packing.NodeRequest) bool { return r.Name == node.Request })
	if i < 0 {
		// A static pool's nodes may be planned as requests of its own.
		if s.pool(node.Pool).Replicas != nil {
			return nil
		}
		return fmt.Errorf("there is no request %q", node.Request)
	}
	request := s.NodeRequests[i]
	if request.Pool != "" && request.Pool != node.Pool || !request.Requirements.Matches(host.Node.Labels) {
		return fmt.Errorf("request %s asks for another kind of node", request.Name)
	}
	return within("request "+request.Name, host.lacks(request.Resources))
}

var stockClasses = map[corev1.ResourceName]corev1.ResourceName{
	"deviceclass.resource.kubernetes.io/gpu.nvidia.com": instancetypes.ResourceNVIDIAGPU,
	"deviceclass.resource.kubernetes.io/neuron.aws.com": instancetypes.ResourceNeuron,
}

// checkLimits charges each planned node for its largest alternative.
func (s *snapshot) checkLimits(pool packing.Pool, plan *packing.Plan) error {
	planned := corev1.ResourceList{}
	for _, node := range plan.Nodes {
		if node.Pool == pool.Name {
			add(planned, charge(node))
		}
	}
	total := s.usage(pool)
	add(total, planned)
	for name, limit := range pool.Limits {
		counted := cmp.Or(stockClasses[name], name)
		if more, sum := planned[counted], total[counted]; !more.IsZero() && sum.Cmp(limit) > 0 {
			return fmt.Errorf("%s could reach %s, over the limit of %s", name, &sum, &limit)
		}
	}
	if nodes := total[packing.ResourceNodes]; pool.Replicas != nil && len(planned) > 0 && nodes.Value() > int64(*pool.Replicas) {
		for _, request := range s.NodeRequests {
			if request.Pool == pool.Name {
				return nil
			}
		}
		return fmt.Errorf("it is static, but grows to %s nodes", &nodes)
	}
	return nil
}

func charge(node packing.Node) corev1.ResourceList {
	largest := one(packing.ResourceNodes)
	for _, alternative := range node.Alternatives {
		for name, amount := range alternative.InstanceType.Capacity {
			if amount.Cmp(largest[name]) > 0 {
				largest[name] = amount
			}
		}
	}
	return largest
}

// usage sums the capacity of a pool's running and launching nodes, with their types' for what they do not report.
func (s *snapshot) usage(pool packing.Pool) corev1.ResourceList {
	used := corev1.ResourceList{}
	interfaces := []corev1.ResourceName{instancetypes.ResourceEFA, instancetypes.ResourcePodENI, instancetypes.ResourceWindowsAddress}
	for _, host := range s.existingHosts() {
		if host.pool != pool.Name {
			continue
		}
		capacity := lo.OmitBy(host.Node.Status.Capacity, func(_ corev1.ResourceName, amount resource.Quantity) bool { return amount.IsZero() })
		if t := s.instanceType(pool.NodeClass, host.Node.Labels[corev1.LabelInstanceTypeStable]); t != nil {
			fill(&capacity, lo.OmitByKeys(t.Capacity, interfaces))
		}
		add(used, capacity)
		add(used, one(packing.ResourceNodes))
	}
	return used
}

func one(name corev1.ResourceName) corev1.ResourceList {
	return corev1.ResourceList{name: *resource.NewQuantity(1, resource.DecimalSI)}
}

func add(sum, more corev1.ResourceList) {
	for name, amount := range more {
		total := sum[name].DeepCopy()
		total.Add(amount)
		sum[name] = total
	}
}

// checkReservations supposes that every node that lists a reservation gets it.
func checkReservations(plan *packing.Plan) error {
	claims := map[string]int{}
	for _, node := range plan.Nodes {
		free := map[string]int{}
		for _, alternative := range node.Alternatives {
			for _, offering := range alternative.Offerings {
				if offering.CapacityType == instancetypes.Reserved {
					free[offering.ReservationID] = offering.ReservationFree
				}
			}
		}
		for id := range free {
			if claims[id]++; claims[id] > free[id] {
				return fmt.Errorf("reservation %s has room for %d nodes only", id, free[id])
			}
		}
	}
	return nil
}

func checkCosts(plan *packing.Plan) error {
	want := priced(*plan)
	switch {
	case plan.Cost != want.Cost || plan.MaxCost != want.MaxCost:
		return fmt.Errorf("the cost is %s to %s, not %s to %s", want.Cost, want.MaxCost, plan.Cost, plan.MaxCost)
	case plan.Estimated != want.Estimated:
		return fmt.Errorf("the plan's Estimated should be %t", want.Estimated)
	case plan.LowerBound < 0 || plan.LowerBound > plan.Cost:
		return fmt.Errorf("the lower bound is %s for a cost of %s", plan.LowerBound, plan.Cost)
	}
	return nil
}

// priced returns the plan with the costs that follow from its nodes.
func priced(plan packing.Plan) *packing.Plan {
	plan.Cost, plan.MaxCost, plan.Estimated = 0, 0, false
	for _, node := range plan.Nodes {
		var dearest instancetypes.Price
		for _, alternative := range node.Alternatives {
			dearest = max(dearest, slices.MaxFunc(alternative.Offerings, byPrice).Price)
		}
		plan.Cost += node.Offering.Price
		plan.MaxCost += dearest
		plan.Estimated = plan.Estimated || node.Offering.Estimated
	}
	return &plan
}
