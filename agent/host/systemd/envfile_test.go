package systemd

import (
	"fmt"
	"strings"
	"testing"

	"nodeboot/test/rig"
)

const settings = "# a \\\n; b\n\nBARE = gce http://h/?a=$b&c#d \r\nDOUBLE=\"a \\\n\\\"b\\\"\"\nexport SINGLE='a\\$b'"

func TestParseEnvironment(t *testing.T) {
	got, err := ParseEnvironment(settings)
	rig.Check(t, err)
	rig.Equal(t, "variables", got,
		map[string]string{"BARE": "gce http://h/?a=$b&c#d", "DOUBLE": `a "b"`, "SINGLE": `a\$b`})
	for _, bad := range []string{"A", `A="b`, "A='", "A=b # why"} {
		_, err := ParseEnvironment("\n" + bad)
		rig.Contains(t, fmt.Sprint(err), "line 2")
	}
}

func FuzzParseEnvironment(f *testing.F) {
	f.Add(settings)
	f.Fuzz(func(t *testing.T, text string) {
		if got, _ := ParseEnvironment(text); len(got) > strings.Count(text, "=") {
			t.Fatalf("%q gave %q", text, got)
		}
	})
}
