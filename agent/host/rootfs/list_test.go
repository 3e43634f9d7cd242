package rootfs_test

import (
	"os"
	"strings"
	"testing"

	"nodeboot/test/rig"
)

func TestListingsFollowAnAbsoluteLinkWithinTheRoot(t *testing.T) {
	m, root := newRoot(t)
	for _, name := range []string{"b.conf", "a.conf", "c.txt", "dir.conf/d.conf"} {
		m.Write("/real/"+name, "")
	}
	rig.Check(t, os.Symlink("/real", m.Path("/link")))

	matches := root.Glob("/missing/*", "/link/*.conf", "/real/c.txt")
	rig.Equal(t, "matches", strings.Join(matches, " "), "/link/a.conf /link/b.conf /real/c.txt")
	rig.Equal(t, "target of the link", root.LinkTarget("/link"), "/real")
	rig.Equal(t, "target of a file", root.LinkTarget("/link/a.conf"), "")
}
