package document_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/provisioning/manifests/internal/document"
)

func parse(text string) ([]document.Node, error) {
	return document.Each(new(document.Parser), []byte(text), func(n document.Node, _ string) []document.Node { return []document.Node{n} })
}

// Whatever Kubernetes' own encoders write comes back unchanged.
func TestRoundTrip(t *testing.T) {
	text := rapid.OneOf(
		rapid.StringOf(rapid.RuneFrom([]rune("ab01 \n\t-:#\"'\\{}[],&*!|>é😀"))),
		rapid.SampledFrom([]string{"null", "~", "yes", "010", "1e3", "<<", "\n---\n", "2026-01-01"}))
	rapid.Check(t, func(t *rapid.T) {
		want := corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				CreationTimestamp: metav1.Unix(rapid.Int64Range(1, 1<<32).Draw(t, "time"), 0),
				Annotations:       rapid.MapOf(rapid.StringMatching(`[a-z./]{1,6}`), text).Draw(t, "annotations"),
			},
			Spec: corev1.PodSpec{
				HostNetwork: rapid.Bool().Draw(t, "host"),
				Priority:    new(rapid.Int32().Draw(t, "priority")),
				Overhead:    corev1.ResourceList{"cpu": *resource.NewMilliQuantity(rapid.Int64Range(0, 1<<60).Draw(t, "cpu"), resource.DecimalSI)},
				Containers: []corev1.Container{{
					Args: rapid.SliceOf(text).Draw(t, "args"),
					LivenessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{
						Port: rapid.SampledFrom([]intstr.IntOrString{intstr.FromInt32(80), intstr.FromString("80"), intstr.FromString("http")}).Draw(t, "port"),
					}}},
				}},
			},
		}
		for _, marshal := range []func(any) ([]byte, error){json.Marshal, yaml.Marshal} {
			data, err := marshal(want)
			require.NoError(t, err)
			var reference, got corev1.Pod
			if yaml.Unmarshal(data, &reference) != nil || !equality.Semantic.DeepEqual(want, reference) {
				continue // The YAML encoder mangles a few strings.
			}
			nodes, err := parse(string(data))
			require.NoError(t, err)
			require.Empty(t, new(document.Parser).Decode(nodes[0], &got))
			require.True(t, equality.Semantic.DeepEqual(want, got), "%s", data)
		}
	})
}

func TestFaultsSayWhereAndWhatKind(t *testing.T) {
	nodes, err := parse(`# first
---
spec:
  hostNetwork: 3
  nodename: a
  image: b
  quantumLink: c
  overhead: {cpu: ~, memory: 1e99}
  containers:
  - {}
  - ports: {}
  hostNetwork: 4
`)
	require.NoError(t, err)
	var got []string
	for _, fault := range new(document.Parser).Decode(nodes[1], new(corev1.Pod)) {
		got = append(got, fmt.Sprint(fault.Line, " ", fault.Field, " ", []string{"invalid", "mistaken", "unknown", "blank"}[fault.Kind]))
	}
	assert.Equal(t, []string{
		"4 spec.hostNetwork invalid", "5 spec.nodename mistaken", "6 spec.image mistaken", "7 spec.quantumLink unknown",
		"8 spec.overhead.cpu blank", "8 spec.overhead.memory invalid", "11 spec.containers[1].ports invalid", "12 spec.hostNetwork invalid",
	}, got)
	assert.Equal(t, 11, nodes[1].LineOf("spec.containers[1].missing"))
}

func TestMergeKeysYieldToOwnAndEarlierKeys(t *testing.T) {
	nodes, err := parse("a: &a {x: 1, y: 1, z: 1}\nb: {x: 3, <<: [{y: 2}, *a]}\nc: {<<: *a}")
	require.NoError(t, err)
	var got map[string]map[string]int
	require.Empty(t, new(document.Parser).Decode(nodes[0], &got))
	assert.Equal(t, map[string]int{"x": 3, "y": 2, "z": 1}, got["b"])
	assert.Equal(t, got["a"], got["c"])
}

func TestSyntaxErrorsHaveTheLineInTheFile(t *testing.T) {
	for text, want := range map[string]string{
		"a: 1\n---\nb: 1\nc: d: e":         "line 4: not valid YAML",
		"{\"a\": 1}\n{\"a\":\n 1 \"b\":2}": "line 3: not valid JSON",
		"\na: &a [*a]":                     "line 2: the alias *a is inside its own anchor",
		"\na: {{ b }}":                     "line 2: a key is a mapping",

		strings.Repeat("[", 300) + strings.Repeat("]", 300): "line 1: values nest deeper",
	} {
		_, err := parse(text)
		require.ErrorContains(t, err, want)
	}
}

// A long list gives the same items on the same lines, whether or not it can be cut.
func TestLongLists(t *testing.T) {
	const count = 700
	padding := strings.Repeat("x", 100)
	for name, test := range map[string]struct {
		text string
		cut  bool
	}{
		"YAML":               {"kind: List\nitems:\n" + strings.Repeat("- a: "+padding+"\n", count) + "metadata: {}", true},
		"JSON":               {"{\"kind\": \"List\", \"metadata\": {\"a\": [\"]\\\"\"]},\n\"items\": [\n" + strings.Repeat(`{"a": "`+padding+"\"},\n", count-1) + `{"a": "` + padding + `"}]}`, true},
		"anchors":            {"kind: List\nitems:\n- a: &a " + padding + "\n" + strings.Repeat("- a: *a #"+padding+"\n", count-1), false},
		"unknown key beside": {"kind: List\nitems:\n" + strings.Repeat("- a: "+padding+"\n", count) + "other: 1", false},
	} {
		t.Run(name, func(t *testing.T) {
			items, err := parse(test.text)
			require.NoError(t, err)
			if !test.cut {
				items = items[0].Get("items").Items()
			}
			require.Len(t, items, count)
			for i, item := range items {
				require.Equal(t, padding, item.Get("a").Text())
				require.Equal(t, i+3, item.Line())
			}
		})
	}
}

func TestNearest(t *testing.T) {
	names := []string{"id", "name", "replicas", "requests"}
	for word, want := range map[string]string{"ID": "id", "ip": "", "nxme": "name", "replica": "replicas", "rqeuest": "requests", "resources": ""} {
		assert.Equal(t, want, document.Nearest(word, names), word)
	}
}

// The JSON reader trusts the standard library's check, so the two must agree.
func FuzzJSON(f *testing.F) {
	for _, seed := range []string{`{"a": "\u00e9\\", "b": 1e3}`, "{\"a\":\ttrue}\n", `{"": "\ud83d\ude00"}`, `[[], {}, null, -0]`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		nodes, err := parse(text)
		var want map[string]string
		if strings.ToValidUTF8(text, "") != text || json.Unmarshal([]byte(text), &want) != nil || len(want) == 0 {
			return
		}
		require.NoError(t, err)
		var got map[string]string
		if len(new(document.Parser).Decode(nodes[0], &got)) == 0 {
			require.Equal(t, want, got)
		}
	})
}
