package amis_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/amis"
)

func addSeeds(f *testing.F, family amis.Family) {
	for text := range badUserData(f)[family] {
		f.Add(text)
	}
	f.Add(awkward)
}

// mergeIfValid holds Validate to its word: text that passes merges, or is too large.
func mergeIfValid(t *testing.T, base *rig, text string) (string, bool) {
	r := *base
	r.class.UserData = text
	if r.class.Validate() != nil {
		return "", false
	}
	specs, err := r.try(r.request("m5.large"))
	if errors.Is(err, amis.ErrUserDataTooLarge) {
		return "", false
	}
	require.NoError(t, err)
	require.LessOrEqual(t, len(specs[0].UserData), 16384)
	return specs[0].UserData, true
}

func FuzzMIME(f *testing.F) {
	addSeeds(f, amis.AL2023)
	for _, c := range mergeCases(f) {
		f.Add(c.text)
	}
	r := newRig(f, amis.NodeClass{})
	f.Fuzz(func(t *testing.T, text string) {
		merged, ok := mergeIfValid(t, r, text)
		if !ok {
			return
		}
		parts := readMIME(t, merged)
		require.Contains(t, parts[len(parts)-1].body, "apiServerEndpoint: https://api.example.com")
		if strings.HasPrefix(text, "#!") {
			require.Equal(t, []part{{shellType, text}}, parts[:len(parts)-1])
		}
		// What we write is itself user data, and merging it again loses no part.
		if again, ok := mergeIfValid(t, r, merged); ok {
			require.Subset(t, readMIME(t, again), nonBlank(parts))
		}
	})
}

func nonBlank(parts []part) (kept []part) {
	for _, p := range parts {
		if strings.TrimSpace(p.body) != "" {
			kept = append(kept, p)
		}
	}
	return kept
}

func FuzzBottlerocket(f *testing.F) {
	addSeeds(f, amis.Bottlerocket)
	f.Add(ownTOML)
	f.Add("a = [1.5, nan, {b = 1979-05-27T07:32:00Z}, []]\n'' = {}\n[settings.kubernetes]\nkube-api-qps = 30\nnode-taints.a = ':NoExecute'")
	r := newRig(f, amis.NodeClass{Family: amis.Bottlerocket})
	ours := readTOML(f, r.userData(f))["settings"].(map[string]any)["kubernetes"].(map[string]any)
	f.Fuzz(func(t *testing.T, text string) {
		merged, ok := mergeIfValid(t, r, text)
		if !ok {
			return
		}
		// Apart from the keys that we set, the document is the user's.
		theirs := func(text string) string {
			document := readTOML(t, text)
			settings, _ := document["settings"].(map[string]any)
			kubernetes, _ := settings["kubernetes"].(map[string]any)
			for key := range ours {
				delete(kubernetes, key)
			}
			delete(settings, "kubernetes")
			delete(document, "settings")
			return fmt.Sprint(document, settings, kubernetes)
		}
		require.Equal(t, theirs(strings.TrimPrefix(text, "\ufeff")), theirs(merged))
	})
}

func FuzzWindows(f *testing.F) {
	addSeeds(f, amis.Windows2022)
	f.Add("<powershell>echo 1</powershell><persist>true</persist>")
	r := newRig(f, amis.NodeClass{Family: amis.Windows2022})
	f.Fuzz(func(t *testing.T, text string) {
		merged, ok := mergeIfValid(t, r, text)
		if !ok {
			return
		}
		require.Equal(t, 1, strings.Count(strings.ToLower(merged), "<powershell>"))
		require.Equal(t, 1, strings.Count(strings.ToLower(merged), "</powershell>"))
		require.Contains(t, merged, "6>&1\n</powershell>")
		if !strings.Contains(text, "<") {
			require.Contains(t, merged, strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")))
		}
	})
}

func FuzzClusterName(f *testing.F) {
	for _, name := range []string{awkward, "true", "1e3", "~", " a ", "2001-01-01", "\u0085\u2028\x7f\x1b\ufffe"} {
		f.Add(name)
	}
	al2023, bottlerocket := newRig(f, amis.NodeClass{}), newRig(f, amis.NodeClass{Family: amis.Bottlerocket})
	f.Fuzz(func(t *testing.T, name string) {
		if name == "" || len(name) > 1000 {
			return
		}
		al2023.cluster.Name, bottlerocket.cluster.Name = name, name
		if _, err := al2023.try(al2023.request("m5.large")); err != nil {
			require.ErrorContains(t, err, "Name is not printable text")
			return
		}
		var config struct {
			Spec struct{ Cluster struct{ Name any } }
		}
		require.NoError(t, yaml.Unmarshal([]byte(lastPart(t, al2023.userData(t))), &config))
		require.Equal(t, name, config.Spec.Cluster.Name)
		settings := readTOML(t, bottlerocket.userData(t))["settings"].(map[string]any)
		require.Equal(t, name, settings["kubernetes"].(map[string]any)["cluster-name"])
	})
}
