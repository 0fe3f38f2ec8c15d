package admission

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
	"imgbuild/pkg/nodeconfig"
)

const (
	uuidA        = "11223344-5566-7788-99aa-bbccddeeff00"
	uuidASwapped = "44332211-6655-8877-99aa-bbccddeeff00"
	uuidB        = "a1223344-5566-7788-99aa-bbccddeeff01"
	zeroUUID     = "00000000-0000-0000-0000-000000000000"
	macA, macB   = "02:00:00:00:00:0a", "02:00:00:00:00:0b"
)

func box(uuid, serial string, macs ...string) clusterspec.Hardware {
	return clusterspec.Hardware{UUID: uuid, Serial: serial, MACs: macs}
}

func TestCompareHardware(t *testing.T) {
	for name, test := range map[string]struct {
		a, b clusterspec.Hardware
		want likeness
	}{
		"a card was added":              {box(uuidA, "S1", macA), box(uuidA, "s1", macB, macA), same},
		"firmware swapped the bytes":    {box(uuidA, "", macA), box(strings.ToUpper(uuidASwapped), "", macA), same},
		"only MACs":                     {box("", "", macA), box("", "", macA), same},
		"no permanent MACs":             {box(uuidA, "S1"), box(uuidA, "S1"), same},
		"all cards are new":             {box(uuidA, "S1", macA), box(uuidA, "S1", macB), alike},
		"a repeated serial":             {box(uuidA, "S1", macA), box(uuidB, "S1", macB), different},
		"a repeated serial and no UUID": {box("", "S1", macA), box("", "S1", macB), different},
		"a card has moved":              {box(uuidA, "S1", macA), box("", "S2", macA), different},
		"placeholders":                  {box(zeroUUID, "Default string", "00:00:00:00:00:00"), box(zeroUUID, "Default string", "00:00:00:00:00:00"), different},
		"nothing":                       {box("", ""), box("", ""), different},
	} {
		if got := compareHardware(test.a, test.b); got != test.want {
			t.Errorf("%s: the likeness is %d, want %d", name, got, test.want)
		}
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomHardware(random *rand.Rand) clusterspec.Hardware {
	return box(pick(random, "", zeroUUID, uuidA, uuidASwapped, uuidB), pick(random, "", "n/a", "S1", "s1", "S2", "S-CP", "S-STORE"),
		pick(random, nil, []string{macA}, []string{macB}, []string{macB, macA})...)
}

func TestLikenessIsMutualAndIndexed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		a, b := randomHardware(random), randomHardware(random)
		shareKey := slices.ContainsFunc(HardwareKeys(a), func(key string) bool { return slices.Contains(HardwareKeys(b), key) })
		if got := compareHardware(a, b); got != compareHardware(b, a) || got != different && !shareKey {
			t.Fatalf("%v and %v have the likeness %d, and share a key: %t", a, b, got, shareKey)
		}
	}
}

func TestCheckFacts(t *testing.T) {
	good := enrol.Facts{Name: "box-1.lab", Role: nodeconfig.Worker, Hardware: box(uuidA, "VMware-56 4d é", macA)}
	if err := CheckFacts(good); err != nil {
		t.Fatal(err)
	}
	for name, spoil := range map[string]func(*enrol.Facts){
		"no name":          func(f *enrol.Facts) { f.Name = "" },
		"a path":           func(f *enrol.Facts) { f.Name = "../x" },
		"a long name":      func(f *enrol.Facts) { f.Name = strings.Repeat("a", 64) },
		"another role":     func(f *enrol.Facts) { f.Role = "master" },
		"a URN":            func(f *enrol.Facts) { f.Hardware.UUID = "urn:uuid:" + uuidA },
		"an escape":        func(f *enrol.Facts) { f.Hardware.Serial = "\x1b[2J" },
		"reversed text":    func(f *enrol.Facts) { f.Hardware.Serial = "a\u202eb" },
		"a long serial":    func(f *enrol.Facts) { f.Hardware.Serial = strings.Repeat("x", 129) },
		"a MAC's spelling": func(f *enrol.Facts) { f.Hardware.MACs = []string{"02-00-00-00-00-0A"} },
		"many MACs":        func(f *enrol.Facts) { f.Hardware.MACs = slices.Repeat([]string{macA}, 129) },
		"a long token":     func(f *enrol.Facts) { f.Token = strings.Repeat("x", 257) },
	} {
		facts := good
		spoil(&facts)
		if CheckFacts(facts) == nil {
			t.Errorf("%s passes", name)
		}
	}
}
