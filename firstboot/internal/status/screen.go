package status

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"imgbuild/internal/api/stickreport"
	"imgbuild/internal/sys/fileio"
)

// ScreenPath is shown above every login prompt.
const ScreenPath = "/run/issue.d/50-imgbuild.issue"

// ShowScreen puts a node's facts on the consoles, where they stay after its lines have scrolled by.
func ShowScreen(root string, node stickreport.Report) error {
	rows := [][2]string{
		{"name", node.Name}, {"addresses", cmp.Or(strings.Join(node.Addresses, " "), "none")},
		{"role", string(node.Role)}, {"release", node.Release}, {"stage", node.Stage}, {"problem", node.Diagnosis.String()},
	}
	var text []byte
	for _, row := range rows {
		if row[1] != "" {
			text = fmt.Appendf(text, "  %-10s %s\n", row[0], strings.ReplaceAll(OneLine(row[1]), `\`, `\\`)) // agetty has escapes.
		}
	}
	changed, err := fileio.Keep(filepath.Join(root, ScreenPath), append(text, '\n'), 0o644)
	if err != nil || !changed {
		return err
	}
	// This is all that 'agetty --reload' does. A prompt at which somebody types is left alone.
	return os.WriteFile(filepath.Join(root, "run/agetty.reload"), nil, 0o600)
}
