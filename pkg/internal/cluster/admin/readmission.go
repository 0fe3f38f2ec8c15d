package admin

import (
	"fmt"
	"time"

	"imgbuild/internal/api/clusterstate"
)

// readmissionLife is how long a name stays open. A forgotten one must not go to a stranger months later.
const readmissionLife = 24 * time.Hour

// openName readmits a machine from now on, and reports whether its name was not open in that way before.
func openName(record *clusterstate.Machine, to clusterstate.Readmit) (changed bool) {
	changed = record.OpenTo(now()) != to
	record.Readmit, record.ReadmitExpires = to, now().Add(readmissionLife)
	return changed
}

// describeReadmission is for a record that has one, open or expired.
func describeReadmission(record clusterstate.Machine) string {
	end := record.ReadmitExpires.UTC().Format("2006-01-02 15:04 UTC")
	command, to := "imgbuild nodes readmit "+record.Name, "the same hardware"
	if record.Readmit == clusterstate.AnyHardware {
		command, to = command+" --new-hardware", "any machine"
	}
	switch {
	case record.OpenTo(now()) == "":
		return fmt.Sprintf("its readmission expired on %s: '%s' opens the name again", end, command)
	case record.ReadmitExpires.IsZero():
		return fmt.Sprintf("its name is open to %s, once, with no end: '%s' sets one", to, command)
	}
	return fmt.Sprintf("its name is open to %s, once, until %s", to, end)
}
