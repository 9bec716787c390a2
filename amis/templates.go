package amis

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kubeletlabels"
)

// TemplateSpecs splits a node's alternatives into the fewest launch templates
// under which each type boots its own image, with the settings in its
// InstanceType.Kubelet. images are those that the class's selectors found.
//
// The result is in the order of each template's cheapest alternative. It leaves
// out the types that have an Exclusion or no image, all but the roomiest
// reservation and the first partition of a type in a zone, and the dearest alternatives where there would
// be more than [MaxLaunchTemplates]. It is an error if nothing is left.
//
// The same arguments always give the same result, so retrying an error is of no use.
func (c *NodeClass) TemplateSpecs(cluster Cluster, images []Image, request Request) ([]TemplateSpec, error) {
	text, err := c.validUserText()
	if err != nil {
		return nil, err
	}
	s := splitter{
		class: c, cluster: cluster, images: images, request: request, text: text,
		index: map[templateKey]int{}, rendered: map[string]string{}, taken: map[capacityPool]bool{},
	}
	if err := s.split(); err != nil {
		return nil, c.fault(err)
	}
	return s.specs, nil
}

// splitter holds the state of one TemplateSpecs call.
type splitter struct {
	class   *NodeClass
	cluster Cluster
	images  []Image
	request Request
	text    userText

	specs []TemplateSpec
	index map[templateKey]int
	// rendered holds user data by architecture and kubelet settings.
	rendered map[string]string
	taken    map[capacityPool]bool
}

// templateKey is whatever can differ between the templates of one request.
type templateKey struct {
	custom, image, userData, reservation string
	efaInterfaces, firstEFACard          int
	reservationKind                      instancetypes.ReservationKind
	partition                            uint8
}

// capacityPool may appear only once in a Fleet request.
type capacityPool struct{ instanceType, zone string }

func (s *splitter) split() error {
	if err := s.check(); err != nil {
		return err
	}
	var leftOut []string
	for _, alternative := range s.request.Alternatives {
		t := alternative.InstanceType
		source, exclusion := s.class.sourceFor(t, s.images)
		efa := 0
		if source.custom == nil && len(s.class.Interfaces) == 0 && slices.ContainsFunc(s.request.Devices, isEFA) {
			efa = efaInterfaces(t)
		}
		switch {
		case t.Exclusion != nil:
			leftOut = append(leftOut, t.Name+" is "+t.Exclusion.Message)
		case exclusion != nil:
			leftOut = append(leftOut, t.Name+" is "+exclusion.Message)
		case efa > 0 && !s.class.canAttachEFA(t):
			leftOut = append(leftOut, t.Name+" has several EFA interfaces, with which EC2 refuses a PublicAddress")
		default:
			if err := s.add(alternative, source, efa); err != nil {
				return fmt.Errorf("%s: %w", t.Name, err)
			}
		}
	}
	if len(s.specs) == 0 {
		return fmt.Errorf("none of the %d alternatives can boot: %s", len(leftOut), strings.Join(leftOut[:min(len(leftOut), 3)], "; "))
	}
	return nil
}

// isEFA takes the device plugin's resource, and that of the class which EFA's DRA driver installs.
func isEFA(name corev1.ResourceName) bool {
	return name == instancetypes.ResourceEFA || name == "deviceclass.resource.kubernetes.io/efa.networking.k8s.aws"
}

func (s *splitter) check() error {
	if len(s.request.Alternatives) == 0 {
		return errors.New("the request has no alternatives")
	}
	custom := len(s.class.LaunchTemplates) > 0
	for i, a := range s.request.Alternatives {
		if a.InstanceType == nil || len(a.Offerings) == 0 {
			return fmt.Errorf("alternative %d needs an instance type and at least one offering", i)
		}
		for _, o := range a.Offerings {
			reserved := o.CapacityType == instancetypes.Reserved
			switch first := s.request.Alternatives[0].Offerings[0].CapacityType; {
			case o.CapacityType != first:
				return fmt.Errorf("the request mixes %s and %s offerings", first, o.CapacityType)
			case reserved != (o.ReservationID != ""):
				return fmt.Errorf("%s in %s: reserved offerings, and no others, have a ReservationID", a.InstanceType.Name, o.Zone)
			case reserved && custom:
				return errors.New("LaunchTemplates cannot be pointed at a capacity reservation")
			}
		}
	}
	if custom {
		return nil
	}
	return errors.Join(s.cluster.check(s.class.family()), checkLabels(s.request.Labels), checkTaints(s.request.Taints))
}

// add puts each of a type's offerings under the template that it needs.
func (s *splitter) add(alternative instancetypes.Alternative, source source, efa int) error {
	t := alternative.InstanceType
	key := templateKey{image: source.image.ID, efaInterfaces: efa}
	if efa > 0 {
		key.firstEFACard = t.FirstEFACard
	}
	if custom := source.custom; custom != nil {
		key.custom = custom.ID + " " + custom.Name + " " + custom.Version
	} else {
		var err error
		if key.userData, err = s.userData(t); err != nil {
			return err
		}
	}
	for _, offering := range alternative.Offerings {
		pool := capacityPool{t.Name, offering.Zone}
		roomier := func(o instancetypes.Offering) bool {
			return o.Zone == offering.Zone && o.ReservationFree > offering.ReservationFree
		}
		if s.taken[pool] || slices.ContainsFunc(alternative.Offerings, roomier) {
			continue
		}
		key.reservation, key.reservationKind, key.partition = offering.ReservationID, offering.ReservationKind, offering.Partition
		spec := s.specFor(key, source)
		if spec == nil {
			continue
		}
		s.taken[pool] = true
		if len(spec.Alternatives) == 0 || spec.Alternatives[len(spec.Alternatives)-1].InstanceType != t {
			spec.Alternatives = append(spec.Alternatives, instancetypes.Alternative{InstanceType: t})
		}
		last := &spec.Alternatives[len(spec.Alternatives)-1]
		last.Offerings = append(last.Offerings, offering)
	}
	return nil
}

// specFor finds or starts a template. It returns nil when the request is full.
func (s *splitter) specFor(key templateKey, source source) *TemplateSpec {
	if i, ok := s.index[key]; ok {
		return &s.specs[i]
	}
	if len(s.specs) == MaxLaunchTemplates {
		return nil
	}
	spec := TemplateSpec{Custom: source.custom}
	if source.custom == nil {
		spec = TemplateSpec{
			Image:              source.image,
			UserData:           key.userData,
			Disks:              s.class.disksFor(source.image),
			Metadata:           s.class.Metadata,
			DetailedMonitoring: s.class.DetailedMonitoring,
			Interfaces:         s.class.interfaces(s.cluster.ipv6(), key.efaInterfaces, key.firstEFACard),
			ReservationID:      key.reservation,
			ReservationKind:    key.reservationKind,
			Partition:          key.partition,

			Tenancy:              s.class.Tenancy,
			NestedVirtualization: s.class.NestedVirtualization,
			Enclaves:             s.class.Enclaves,
		}
		spec.Metadata.HopLimit = max(spec.Metadata.HopLimit, 1)
	}
	s.index[key] = len(s.specs)
	s.specs = append(s.specs, spec)
	return &s.specs[len(s.specs)-1]
}

func (s *splitter) userData(t *instancetypes.InstanceType) (string, error) {
	kubelet := t.Kubelet
	if reflect.ValueOf(kubelet).IsZero() {
		// The type was not resolved from a catalog, so only the class says how it boots.
		kubelet = s.class.Kubelet
	}
	if err := s.class.checkKubelet(kubelet); err != nil {
		return "", fmt.Errorf("kubelet: %w", err)
	}
	key := string(t.Architecture()) + " " + strings.Join(kubeletFlags(kubelet), " ")
	if userData, ok := s.rendered[key]; ok {
		return userData, nil
	}
	labels, _ := kubeletlabels.Split(s.request.Labels)
	release, _ := s.class.release()
	n := node{
		Bootstrap:  Bootstrap{Cluster: s.cluster, Architecture: t.Architecture(), Labels: labels, Taints: mergeTaints(s.request.Taints), Kubelet: kubelet},
		defaultDNS: len(kubelet.ClusterDNS) == 0,
		raid0:      s.class.InstanceStore == InstanceStoreRAID0,
		pin:        release.pin,
	}
	if n.defaultDNS {
		n.Kubelet.ClusterDNS = s.cluster.dns()
	}
	userData, err := s.class.userData(s.text, n)
	s.rendered[key] = userData
	return userData, err
}
