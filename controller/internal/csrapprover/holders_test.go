package csrapprover

import (
	"fmt"
	"testing"

	"imgbuild/controller/internal/admission"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/pkg/nodeconfig"
)

func TestOnlyTheHolderOfANameMayUseIt(t *testing.T) {
	type machine = clusterstate.Machine
	box := clusterstate.Subject{Node: "box"}
	revoked := []clusterstate.Revocation{{Subject: box}}
	lifted := []clusterstate.Revocation{{Subject: box, Lifted: true}}
	replaced := []clusterstate.Revocation{{Subject: box, Lifted: true, DeviceIDs: []string{"old"}}}
	own := []clusterstate.Certificate{{SHA256: "own"}}
	const all, none = "[] false", "[] true"
	for name, test := range map[string]struct {
		entries []clusterstate.Revocation
		record  *machine
		want    string
	}{
		"the first holder":                     {nil, &machine{}, all},
		"no record":                            {nil, nil, all},
		"opened while its holder runs":         {nil, &machine{Readmit: clusterstate.AnyHardware}, all},
		"taken over":                           {nil, &machine{Inherited: true, Certificates: own}, "[own] true"},
		"revoked":                              {revoked, &machine{Inherited: true, Certificates: own}, none},
		"revoked by mistake":                   {lifted, &machine{Readmit: clusterstate.SameHardware}, all},
		"opened after a revocation":            {lifted, &machine{Readmit: clusterstate.AnyHardware}, none},
		"restored to before its replacement":   {replaced, &machine{DeviceID: "old"}, none},
		"the same for one that never enrolled": {replaced, &machine{Bootstrap: clusterstate.Bootstrap{KeyDigest: "old"}}, none},
		"restored to before either machine":    {replaced, nil, none},
		"a control plane with a worker's name": {replaced, &machine{Role: nodeconfig.ControlPlane, Inherited: true}, all},
	} {
		policy := admission.Policy{Revocations: clusterstate.Revocations{Entries: test.entries}}
		if got := fmt.Sprint(allowedCertificates(policy, "box", admission.Holder{Record: test.record})); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}
