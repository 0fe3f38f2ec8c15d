package installs

import (
	"strings"
	"testing"

	"imgbuild/pkg/nodeconfig"
)

func TestTheNextStepGoesByTheControlPlanes(t *testing.T) {
	at := func(name string, stage Stage) Machine {
		return Machine{Name: name, Role: nodeconfig.ControlPlane, Stage: stage}
	}
	for want, machines := range map[string][]Machine{
		"give it a row":        {{Name: "till", Role: nodeconfig.Worker, Stage: Expected}},
		"Switch on cp1, cp3,":  {at("cp1", Expected), at("cp2", Joining), at("cp3", Expected)},
		"Wait for cp1":         {at("cp1", Installing)},
		"See to cp2":           {at("cp1", Expected), at("cp2", Failed)},
		"Check that cp1 is on": {at("cp1", Ready)},
	} {
		if got := nextStep(machines); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
