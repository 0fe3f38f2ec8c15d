package inventory

import (
	"testing"

	"imgbuild/internal/testutil/fuzzseed"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

// In an inventory that is accepted, every row has a role and a node's name, and shares neither that nor its MAC.
func FuzzParse(f *testing.F) {
	fuzzseed.Add(f, cleanCSV, cleanTOML)
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := Parse(CSVName, data)
		if err != nil {
			return
		}
		seen := map[string]bool{}
		for _, row := range file.Rows {
			name, nameErr := field.NodeName(row.Name)
			_, roleErr := nodeconfig.ParseRole(string(row.Role))
			if nameErr != nil || roleErr != nil || name != row.Name || seen[name] || row.MAC != "" && seen[row.MAC] {
				t.Fatalf("it accepts %+v", row)
			}
			seen[name], seen[row.MAC] = true, true
		}
	})
}
