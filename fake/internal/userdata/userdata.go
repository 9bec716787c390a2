// Package userdata reads back what an instance's user data tells its kubelet. It
// shares no code with package amis, so that it is a check on what that writes.
package userdata

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kubeletlabels"
)

// Node is what a kubelet registers with.
type Node struct {
	Labels map[string]string
	Taints []corev1.Taint
	// Kubelet has only the settings that change what is allocatable.
	Kubelet      instancetypes.Kubelet
	RAID0        bool
	Bottlerocket bool
}

// settings are gathered from one source after another, and later ones win.
type settings struct {
	Node
	kubeReserved, systemReserved map[string]string
}

var (
	bottlerocketTable = regexp.MustCompile(`(?m)^\s*\[settings[.\]]`)
	kubeletFlag       = regexp.MustCompile(`--(node-labels|register-with-taints|max-pods|pods-per-core|kube-reserved|system-reserved|eviction-hard)[= ]\\?["']?([^\s"'\\]+)`)
	// slowQuantity has an exponent that the parser would take minutes over.
	slowQuantity = regexp.MustCompile(`(?i)e[-+]?\d{3,}`)
)

// Read takes Bottlerocket's TOML, MIME with NodeConfigs and scripts, or any other
// text, in which it looks for kubelet flags without running anything.
func Read(text string) (Node, error) {
	s := &settings{Node: Node{Labels: map[string]string{}}}
	var err error
	switch {
	case strings.HasPrefix(strings.ToLower(text), "mime-version:"), strings.HasPrefix(strings.ToLower(text), "content-type:"):
		err = s.readMIME(text)
	case bottlerocketTable.MatchString(text) && !strings.HasPrefix(text, "<") && !strings.HasPrefix(text, "#!"):
		err = s.readTOML(text)
	default:
		err = s.readScript(text)
	}
	if err == nil {
		err = s.finish()
	}
	if err != nil {
		return Node{}, fmt.Errorf("user data: %w", err)
	}
	return s.Node, nil
}

func (s *settings) finish() error {
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		if !kubeletlabels.Allowed(key) {
			return fmt.Errorf("a kubelet refuses to start with the label %q", key)
		}
	}
	var kubeErr, systemErr error
	s.Kubelet.KubeReserved, kubeErr = quantities(s.kubeReserved)
	s.Kubelet.SystemReserved, systemErr = quantities(s.systemReserved)
	return errors.Join(kubeErr, systemErr)
}

func quantities(texts map[string]string) (corev1.ResourceList, error) {
	list := corev1.ResourceList{}
	for name, text := range texts {
		if slowQuantity.MatchString(text) {
			return nil, fmt.Errorf("reserved %s %q is out of range", name, text)
		}
		quantity, err := resource.ParseQuantity(text)
		if err != nil {
			return nil, fmt.Errorf("reserved %s %q: %w", name, text, err)
		}
		list[corev1.ResourceName(name)] = quantity
	}
	return list, nil
}

func (s *settings) readScript(text string) (err error) {
	s.RAID0 = s.RAID0 || strings.Contains(strings.ReplaceAll(text, "'", ""), "--local-disks raid0")
	for _, match := range kubeletFlag.FindAllStringSubmatch(text, -1) {
		switch name, value := match[1], match[2]; name {
		case "node-labels":
			maps.Copy(s.Labels, pairs(value, "="))
		case "register-with-taints":
			s.Taints = nil
			for taint := range strings.SplitSeq(value, ",") {
				rest, effect, _ := strings.Cut(taint, ":")
				key, value, _ := strings.Cut(rest, "=")
				s.Taints = append(s.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
			}
		case "max-pods":
			s.Kubelet.MaxPods, err = number(value, s.Kubelet.MaxPods)
		case "pods-per-core":
			s.Kubelet.PodsPerCore, err = number(value, s.Kubelet.PodsPerCore)
		case "kube-reserved":
			s.kubeReserved = pairs(value, "=")
		case "system-reserved":
			s.systemReserved = pairs(value, "=")
		case "eviction-hard":
			s.Kubelet.EvictionHard = pairs(value, "<")
		}
		if err != nil {
			return fmt.Errorf("--%s: %w", match[1], err)
		}
	}
	return nil
}

// number keeps the earlier value in place of a variable, which only a shell could expand.
func number(text string, earlier int) (int, error) {
	if strings.HasPrefix(text, "$") {
		return earlier, nil
	}
	return strconv.Atoi(text)
}

func pairs(text, sign string) map[string]string {
	all := map[string]string{}
	for pair := range strings.SplitSeq(text, ",") {
		if key, value, found := strings.Cut(pair, sign); found {
			all[key] = value
		}
	}
	return all
}

func (s *settings) readTOML(text string) error {
	var document struct {
		Settings struct {
			Kubernetes struct {
				Labels         map[string]string   `toml:"node-labels"`
				Taints         map[string][]string `toml:"node-taints"`
				MaxPods        int                 `toml:"max-pods"`
				KubeReserved   map[string]string   `toml:"kube-reserved"`
				SystemReserved map[string]string   `toml:"system-reserved"`
				EvictionHard   map[string]string   `toml:"eviction-hard"`
			}
			Commands map[string]struct{ Commands [][]string } `toml:"bootstrap-commands"`
		}
	}
	if err := toml.Unmarshal([]byte(text), &document); err != nil {
		return err
	}
	k := document.Settings.Kubernetes
	s.Bottlerocket = true
	s.overlay(k.MaxPods, k.KubeReserved, k.SystemReserved, k.EvictionHard)
	maps.Copy(s.Labels, k.Labels)
	for _, key := range slices.Sorted(maps.Keys(k.Taints)) {
		for _, entry := range k.Taints[key] {
			value, effect, _ := strings.Cut(entry, ":")
			s.Taints = append(s.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
		}
	}
	for _, entry := range document.Settings.Commands {
		s.RAID0 = s.RAID0 || slices.ContainsFunc(entry.Commands, func(words []string) bool { return slices.Contains(words, "ephemeral-storage") })
	}
	return nil
}

func (s *settings) overlay(maxPods int, kubeReserved, systemReserved, evictionHard map[string]string) {
	merge := func(earlier, later map[string]string) map[string]string {
		if earlier == nil {
			return later
		}
		maps.Copy(earlier, later)
		return earlier
	}
	s.Kubelet.MaxPods = cmp.Or(maxPods, s.Kubelet.MaxPods)
	s.kubeReserved, s.systemReserved = merge(s.kubeReserved, kubeReserved), merge(s.systemReserved, systemReserved)
	s.Kubelet.EvictionHard = merge(s.Kubelet.EvictionHard, evictionHard)
}
