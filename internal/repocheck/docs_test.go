package repocheck_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func pages(t *testing.T) map[string]string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	require.NoError(t, err)
	texts := map[string]string{}
	for _, path := range append(paths, filepath.Join(root, "README.md")) {
		texts[path] = read(t, path)
	}
	return texts
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestGoBlocksAreExcerptsOfCompiledFiles(t *testing.T) {
	block := regexp.MustCompile("(?s)(?:<!-- from: (\\S+) -->\n)? *```go\n(.*?)```")
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	for page, text := range pages(t) {
		for _, match := range block.FindAllStringSubmatch(text, -1) {
			source, code := match[1], match[2]
			require.True(t, strings.HasSuffix(source, ".go"), "%s has a Go block that names no source:\n%s", page, code)
			if _, err := os.Stat(filepath.Join(root, filepath.Dir(source))); os.IsNotExist(err) && isModuleZip() {
				continue
			}
			found := strings.Contains(squeeze(read(t, filepath.Join(root, source))), squeeze(code))
			assert.True(t, found, "%s has a block that is not in %s:\n%s", page, source, code)
		}
	}
}

// isModuleZip reports whether the tree is a downloaded module, which lacks the nested ones.
func isModuleZip() bool {
	_, err := os.Stat(filepath.Join(root, "internal", "tools"))
	return os.IsNotExist(err)
}

func TestLinksLeadSomewhere(t *testing.T) {
	link, heading := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`), regexp.MustCompile(`(?m)^#+ (.*)$`)
	anchorOf := func(title string) string {
		return strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(title), ""), " ", "-")
	}
	for page, text := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				assert.True(t, isModuleZip(), "%s links to %s, which is missing", page, match[1])
				continue
			}
			if match[2] == "" {
				continue
			}
			var anchors []string
			for _, title := range heading.FindAllStringSubmatch(read(t, target), -1) {
				anchors = append(anchors, anchorOf(title[1]))
			}
			assert.Contains(t, anchors, match[2], "%s links to %s", page, match[0])
		}
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	readme := read(t, filepath.Join(root, "README.md"))
	for page := range pages(t) {
		if name := filepath.Base(page); name != "README.md" {
			assert.Contains(t, readme, "(docs/"+name+")")
		}
	}
}
