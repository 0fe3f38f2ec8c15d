package admission

import (
	"crypto/ed25519"
	"strings"
	"testing"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/pkg/nodeconfig"
)

var (
	fleetKey, oldFleetKey = ed25519.PublicKey("current"), ed25519.PublicKey("old")
	noon                  = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
)

func newPolicy() Policy {
	return Policy{
		Now: noon,
		Spec: clusterspec.Spec{
			Cluster:   nodeconfig.Cluster{Endpoint: "api.lab:6443", DNSDomain: "cluster.local"},
			FleetKeys: []ed25519.PublicKey{oldFleetKey, fleetKey},
			Inventory: clusterspec.Inventory{
				{Name: "cp", Role: nodeconfig.ControlPlane, Serial: "S-CP"},
				{Name: "cp-2", Role: nodeconfig.ControlPlane},
				{Name: "db", Role: nodeconfig.Worker, Serial: "S2", Labels: map[string]string{"node-role.kubernetes.io/worker": "", "rack": "1"}},
				{Name: "till", Role: nodeconfig.Worker, Serial: "S-TILL", TPM: "tpm-of-till", Labels: map[string]string{"node-restriction.kubernetes.io/pci": ""}},
				{Name: "store", Role: nodeconfig.Worker, Serial: "S-STORE", Labels: map[string]string{"node-restriction.kubernetes.io/pci": ""}},
			},
		},
		Revocations: clusterstate.Revocations{Entries: []clusterstate.Revocation{
			{Subject: clusterstate.Subject{FleetKey: enrol.KeyID(oldFleetKey)}},
			{Subject: clusterstate.Subject{Node: "stolen"}, DeviceIDs: []string{"thief"}, Hardware: box(uuidB, "S1", macB)},
			{Subject: clusterstate.Subject{Node: "replaced"}, DeviceIDs: []string{"former"}, Hardware: box(uuidA, "S1", macA), Lifted: true},
		}},
	}
}

// scene starts as a machine with the fleet key that asks for the free name "box".
type scene struct {
	policy Policy
	claim  Claim
	holder Holder
}

type change func(*scene)

func named(name string) change   { return func(s *scene) { s.claim.Name = name } }
func serial(text string) change  { return func(s *scene) { s.claim.Hardware.Serial = text } }
func withTPM(id string) change   { return func(s *scene) { s.claim.Hardware.TPM = id } }
func device(id string) change    { return func(s *scene) { s.claim.DeviceID = id } }
func withFleet(id string) change { return func(s *scene) { s.claim.FleetKeyID = id } }
func withToken(name string) change {
	return func(s *scene) { s.claim.ValidToken = &Token{ID: "abcdef", Name: name} }
}
func becomes(hardware clusterspec.Hardware) change {
	return func(s *scene) { s.claim.Hardware = hardware }
}
func approvedAs(name string) change {
	return func(s *scene) { s.claim.Waiting = &clusterstate.Waiting{ApprovedAs: name, Hardware: s.claim.Hardware} }
}

// held gives the name to an earlier device key on the claim's hardware.
func held(record clusterstate.Machine) change {
	return func(s *scene) {
		record := record
		record.Name, record.DeviceID, record.Hardware = s.policy.Name(s.claim), "earlier", s.claim.Hardware
		s.holder = Holder{Record: &record, LeaseRunOut: true}
	}
}

func TestDecide(t *testing.T) {
	type machine = clusterstate.Machine
	var (
		noKey, oldKey = withFleet(""), withFleet(enrol.KeyID(oldFleetKey))
		narrowed      = func(s *scene) { s.policy.Spec.InventoryOnly = true }
		known         = func(s *scene) { s.claim.DeviceID, s.claim.KnownAs = "earlier", "box" }
		newCards      = becomes(box(uuidA, "S1", macB))
		otherBox      = becomes(box("", "S9"))
		taken         = held(machine{})
		readmitted    = held(machine{Readmit: clusterstate.SameHardware})
		live          = held(machine{Live: true})
		vouchedLive   = held(machine{Live: true, AdmittedBy: clusterstate.ByApproval})
	)
	// want is the outcome and the reason, and for an admitted machine its name and standing.
	for name, test := range map[string]struct {
		changes []change
		want    string
	}{
		"the fleet key":               {nil, "admitted fleet-key box fleet-key"},
		"a row":                       {[]change{serial("s2"), narrowed}, "admitted fleet-key db fleet-key"},
		"no row":                      {[]change{narrowed}, "waiting not-in-inventory"},
		"no row but a token":          {[]change{narrowed, withToken("")}, "admitted token box token"},
		"a full cluster":              {[]change{func(s *scene) { s.policy.Machines = maxMachines }}, "waiting cluster-full"},
		"nothing":                     {[]change{noKey}, "waiting no-credential"},
		"a foreign fleet key":         {[]change{withFleet("other")}, "waiting unknown-fleet-key"},
		"a bad token":                 {[]change{noKey, func(s *scene) { s.claim.Token = "x" }}, "waiting bad-token"},
		"an approval":                 {[]change{noKey, approvedAs("given")}, "admitted approval given approval"},
		"hardware changes afterwards": {[]change{noKey, approvedAs("box"), serial("S-STORE")}, "waiting no-credential"},
		"a named token":               {[]change{noKey, withToken("given"), serial("S2")}, "admitted named-token given named-token"},
		"another's row":               {[]change{withToken("db")}, "waiting other-hardware"},

		"a row's TPM":                 {[]change{withTPM("tpm-of-till")}, "admitted tpm till tpm"},
		"a row's TPM alone":           {[]change{withTPM("tpm-of-till"), noKey}, "waiting no-credential"},
		"the serial of a TPM's row":   {[]change{serial("S-TILL"), named("till")}, "waiting other-tpm"},
		"another TPM":                 {[]change{serial("S-TILL"), named("till"), withTPM("other")}, "waiting other-tpm"},
		"a token for a TPM's row":     {[]change{serial("S-TILL"), withToken("till")}, "waiting other-tpm"},
		"an approval for a TPM's row": {[]change{serial("S-TILL"), approvedAs("till")}, "waiting other-tpm"},

		"an old fleet key":        {[]change{oldKey}, "refused revoked-fleet-key"},
		"an old key and a token":  {[]change{oldKey, withToken("")}, "admitted token box token"},
		"an old key and approval": {[]change{oldKey, approvedAs("box")}, "admitted approval box approval"},
		"an old key, known": {[]change{oldKey, held(machine{AdmittedBy: clusterstate.ByFleetKey}), known, named("new")},
			"admitted known-device box fleet-key"},
		"a revoked device":         {[]change{device("thief"), withToken("")}, "refused revoked-device"},
		"a replaced device":        {[]change{device("former")}, "refused revoked-device"},
		"revoked hardware":         {[]change{becomes(box(uuidB, "S1", macB))}, "refused revoked-hardware"},
		"a twin of revoked":        {[]change{becomes(box(uuidB, "S1", macA))}, "admitted fleet-key box fleet-key"},
		"a revoked name":           {[]change{approvedAs("stolen")}, "refused revoked-name"},
		"the control-plane role":   {[]change{func(s *scene) { s.claim.Role = nodeconfig.ControlPlane }}, "refused control-plane-role"},
		"a control plane's serial": {[]change{serial("S-CP"), approvedAs("box")}, "refused control-plane-row"},
		"a control plane's row":    {[]change{withToken("cp-2")}, "refused control-plane-name"},
		"a control plane's record": {[]change{held(machine{Role: nodeconfig.ControlPlane, Readmit: clusterstate.AnyHardware})}, "refused control-plane-name"},
		"the endpoint's name":      {[]change{named("api.lab")}, "refused reserved-name"},
		"a Service's name":         {[]change{named("hook.default.svc")}, "refused reserved-name"},

		"restricted, fleet key":   {[]change{serial("S-STORE")}, "waiting restricted-labels"},
		"restricted, any token":   {[]change{serial("S-STORE"), withToken("")}, "waiting restricted-labels"},
		"restricted, named token": {[]change{serial("S-STORE"), withToken("store")}, "admitted named-token store named-token"},
		"restricted, by a detour": {[]change{serial("S-STORE"), withToken("box")}, "waiting restricted-labels"},
		"restricted, readmitted": {[]change{serial("S-STORE"), held(machine{Readmit: clusterstate.SameHardware, AdmittedBy: clusterstate.ByApproval})},
			"admitted readmitted store approval"},
		"restricted, open to any": {[]change{serial("S-STORE"), held(machine{Readmit: clusterstate.AnyHardware, AdmittedBy: clusterstate.ByApproval}),
			becomes(box(uuidB, "S-STORE"))}, "waiting restricted-labels"},

		"a taken name":              {[]change{taken}, "waiting name-taken"},
		"a Node without a record":   {[]change{func(s *scene) { s.holder.HasNode = true }}, "waiting name-taken"},
		"approved for a taken name": {[]change{taken, approvedAs("box")}, "waiting name-taken"},
		"readmitted":                {[]change{readmitted}, "admitted readmitted box fleet-key"},
		"readmitted, no credential": {[]change{readmitted, noKey}, "waiting no-credential"},
		"readmitted, other box":     {[]change{readmitted, otherBox}, "waiting name-taken"},
		"readmitted, new cards":     {[]change{readmitted, newCards}, "admitted readmitted box fleet-key"},
		"readmitted, a known twin":  {[]change{readmitted, newCards, func(s *scene) { s.holder.RepeatedUUID = true }}, "waiting name-taken"},
		"readmitted, no hardware":   {[]change{becomes(box("", "")), readmitted, otherBox}, "admitted readmitted box fleet-key"},
		"a spent token": {[]change{noKey, withToken("box"),
			held(machine{Readmit: clusterstate.AnyHardware, NamedTokenID: "abcdef"}), otherBox}, "waiting spent-token"},

		"live":                 {[]change{live}, "admitted live-return box fleet-key"},
		"live, still running":  {[]change{live, func(s *scene) { s.holder.LeaseRunOut = false }}, "waiting lease-held"},
		"live, just admitted":  {[]change{held(machine{Live: true, Admitted: noon.Add(-time.Second)})}, "waiting lease-held"},
		"live, a twin":         {[]change{live, newCards}, "waiting name-taken"},
		"live, vouched":        {[]change{vouchedLive}, "waiting vouched-live"},
		"live, approved again": {[]change{vouchedLive, approvedAs("box")}, "admitted live-return box approval"},
		"live, with its token": {[]change{withToken("box"),
			held(machine{Live: true, AdmittedBy: clusterstate.ByNamedToken, NamedTokenID: "abcdef"})}, "admitted live-return box named-token"},
		"live, an old fleet key": {[]change{live, oldKey}, "refused revoked-fleet-key"},
	} {
		s := scene{policy: newPolicy(), claim: Claim{
			Facts: enrol.Facts{Name: "box", Role: nodeconfig.Worker, Hardware: box(uuidA, "S1", macA)}, DeviceID: "new", FleetKeyID: enrol.KeyID(fleetKey),
		}}
		for _, change := range test.changes {
			change(&s)
		}
		d := s.policy.Decide(s.claim, s.holder)
		if got := strings.TrimSpace(strings.Join([]string{string(d.Outcome), d.Reason, d.Record.Name, string(d.Record.AdmittedBy)}, " ")); got != test.want {
			t.Errorf("%s: got %q (%s), want %q", name, got, d.Problem, test.want)
		}
	}
}
