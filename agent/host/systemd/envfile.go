package systemd

import (
	"fmt"
	"strings"
)

var (
	joinLines = strings.NewReplacer("\\\r\n", "", "\\\n", "")
	unescape  = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\$`, `$`, "\\`", "`")
)

// ParseEnvironment reads an EnvironmentFile, so that a run by hand gets what a
// unit gets. A shell or a dotenv library would not: here a value needs no
// quotes, and neither $ nor # means anything in it.
func ParseEnvironment(text string) (map[string]string, error) {
	variables := map[string]string{}
	lines := strings.SplitAfter(strings.TrimPrefix(text, "\ufeff"), "\n")
	for i := 0; i < len(lines); i++ {
		first := i
		if line := strings.TrimSpace(lines[i]); line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		for i+1 < len(lines) && strings.HasSuffix(strings.TrimRight(lines[i], "\r\n"), `\`) {
			i++
		}
		name, value, ok := strings.Cut(joinLines.Replace(strings.Join(lines[first:i+1], "")), "=")
		value, closed := unquote(strings.TrimSpace(value))
		if !ok || !closed {
			const form = `NAME=value or NAME="value", and a comment on a line of its own`
			return nil, fmt.Errorf("line %d: write it as %s", first+1, form)
		}
		variables[strings.TrimPrefix(strings.TrimSpace(name), "export ")] = value
	}
	return variables, nil
}

func unquote(value string) (text string, closed bool) {
	switch {
	case strings.HasPrefix(value, "'"):
		return strings.CutSuffix(value[1:], "'")
	case strings.HasPrefix(value, `"`):
		text, closed = strings.CutSuffix(value[1:], `"`)
		return unescape.Replace(text), closed
	}
	// systemd would make such a comment part of the value, which is never meant.
	return unescape.Replace(value), !strings.Contains(value, " #")
}
