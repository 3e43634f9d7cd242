package e2e

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"nodeboot/test/rig"
)

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	rig.Check(t, err)
	link, punctuation := regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`), regexp.MustCompile(`[^\w\n#-]`)
	for _, page := range append(pages, "../../README.md", "../../CHANGELOG.md") {
		text, err := os.ReadFile(page)
		rig.Check(t, err)
		for _, match := range link.FindAllStringSubmatch(string(text), -1) {
			target, err := os.ReadFile(filepath.Join(filepath.Dir(page), cmp.Or(match[1], filepath.Base(page))))
			anchors := punctuation.ReplaceAllString(strings.ReplaceAll(strings.ToLower(string(target)), " ", "-"), "")
			if err != nil || match[2] != "" && !strings.Contains(anchors, "#-"+match[2]+"\n") {
				t.Errorf("%s: %s leads nowhere", page, match[0])
			}
		}
	}
}
