package vm

import (
	"strings"
	"testing"
)

func TestWhichVMsAreTheOwners(t *testing.T) {
	owner := NewOwner("pool", "batch", "here")
	node := owner.NodePrefix() + "bcdfg"
	name, tag, oldTag := owner.VMName(node), owner.Tag(Machine{Name: node, UUID: "1"}), owner.Tag(Machine{Name: node})
	for title, test := range map[string]struct {
		vms     []VM
		owned   string
		refused bool
	}{
		"renamed":                    {vms: []VM{{"mine", tag, "1"}}, owned: "1"},
		"renamed, with an old tag":   {vms: []VM{{"mine", oldTag, "1"}}, owned: "1"},
		"without its tag":            {vms: []VM{{name, "notes", "1"}}, owned: "1"},
		"a clone":                    {vms: []VM{{name + "-clone", tag, "2"}, {name, tag, "1"}}, owned: "1"},
		"a clone alone":              {vms: []VM{{"backup", tag, "2"}}},
		"a clone without the tag":    {vms: []VM{{name + "-clone", "", "2"}}},
		"a clone in another folder":  {vms: []VM{{name, tag, "1"}, {name, tag, "2"}}, refused: true},
		"a namesake":                 {vms: []VM{{name, tag, "1"}, {name, "", "2"}}, refused: true},
		"a clone with an old tag":    {vms: []VM{{name, oldTag, "1"}, {"backup", oldTag, "2"}}, refused: true},
		"restored":                   {vms: []VM{{name, tag, "2"}}, refused: true},
		"restored, after the remedy": {vms: []VM{{name, strings.Replace(tag, "uuid=1", "", 1), "2"}}, owned: "2"},
	} {
		picker := Picker{Owner: owner}
		var owned string
		for _, vm := range test.vms {
			if m, found := picker.Add(vm); found && m.Name == node {
				owned += vm.UUID
			} else if found {
				t.Errorf("%s: %s is taken for %s", title, vm.Name, m.Name)
			}
		}
		if err := picker.Err(); (err != nil) != test.refused || err == nil && owned != test.owned {
			t.Errorf("%s: it owns %q (%v)", title, owned, err)
		}
	}
}
