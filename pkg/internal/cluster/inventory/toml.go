package inventory

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"imgbuild/internal/kube/label"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/tomlfile"
)

// formatVersion is the version of the TOML form.
const formatVersion = 1

// firstMachine matches a file whose first table is a machine, also under a name that one might guess.
var firstMachine = regexp.MustCompile(`^(\s*(#|\x60{3}|["']?version\W).*\n)*\s*` +
	`(\[\[[ \t]*["']?(machine|node|host)s?["']?[ \t]*\]\]|\[machines?[].]|["']?machines?["']?[ \t]*=[ \t]*\[)`)

var tomlLimits = tomlfile.Limits{Values: 50 * maxRows, Keys: 1000}

type tomlInventory struct {
	Version  int           `toml:"version"`
	Machines []tomlMachine `toml:"machine"`
}

type tomlMachine struct {
	Name    string            `toml:"name"`
	Role    string            `toml:"role"`
	Serial  string            `toml:"serial"`
	MAC     string            `toml:"mac"`
	TPM     string            `toml:"tpm"`
	Address string            `toml:"address"`
	Labels  map[string]string `toml:"labels"`
	Taints  []string          `toml:"taints"`
	Pool    string            `toml:"pool"`

	Gateway   string   `toml:"gateway"`
	DNS       []string `toml:"dns"`
	VLAN      int      `toml:"vlan"`
	Bond      []string `toml:"bond"`
	BondMode  string   `toml:"bond_mode"`
	InstallTo string   `toml:"install_to"`
	Butane    []string `toml:"butane"`
}

func (r *reader) readTOML(text []byte) {
	document, err := tomlfile.Parse(r.Path, text, tomlLimits)
	if err == nil {
		err = tomlfile.CheckVersion(r.Path, document, formatVersion)
	}
	if err != nil {
		r.problems.Add(err)
		return
	}
	d := &tomlfile.Decoder{
		File:         r.Path,
		Unknown:      explainKey,
		Pair:         func(_, key string, v *tomlfile.Value) error { return label.CheckSyntax(key, v.Text) },
		TypeRemedies: map[string]string{"machine.labels": `write labels = { "KEY" = "VALUE" }`},
	}
	var file tomlInventory
	d.Decode(document, &file)
	r.problems = append(r.problems, d.Problems...)
	for i := range file.Machines {
		if m := &file.Machines[i]; !d.Places[m].Broken && !d.Places[&m.Name].Broken && !d.Places[&m.Role].Broken {
			r.entries = append(r.entries, m.entry(d.Places))
		}
	}
}

func explainKey(field string, _ *tomlfile.Value, usual error) error {
	if firstMachine.MatchString("[[" + field + "]]") {
		return problem.New("unknown key", "start each machine with [[machine]]")
	}
	return usual
}

func (m *tomlMachine) entry(places map[any]tomlfile.Place) entry {
	cellOf := func(text *string) cell { return cell{trim(*text), places[text].Line} }
	cellOfList := func(texts *[]string) cell { return cell{strings.Join(*texts, ","), places[texts].Line} }
	e := entry{line: places[m].Line, cells: map[string]cell{
		columnName: cellOf(&m.Name), columnRole: cellOf(&m.Role), columnSerial: cellOf(&m.Serial),
		columnMAC: cellOf(&m.MAC), columnTPM: cellOf(&m.TPM), columnAddress: cellOf(&m.Address), columnPool: cellOf(&m.Pool),
		columnGateway: cellOf(&m.Gateway), columnBondMode: cellOf(&m.BondMode), columnInstallTo: cellOf(&m.InstallTo),
		columnDNS: cellOfList(&m.DNS), columnBond: cellOfList(&m.Bond), columnButane: cellOfList(&m.Butane),
		columnVLAN: {strconv.Itoa(m.VLAN), places[&m.VLAN].Line},
	}}
	for _, key := range slices.Sorted(maps.Keys(m.Labels)) {
		e.labels = append(e.labels, cell{key + "=" + m.Labels[key], places[&m.Labels].Line})
	}
	for i := range m.Taints {
		if !places[&m.Taints[i]].Broken {
			e.taints = append(e.taints, cellOf(&m.Taints[i]))
		}
	}
	return e
}
