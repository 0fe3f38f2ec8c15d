package inventory

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// Machine is a whole row.
type Machine struct {
	clusterspec.Row
	Setup
}

// Setup is the part of a row that a machine needs before it can ask its cluster. It goes into
// the machine's config.
type Setup struct {
	// Network is the zero value for a row that has at most an address.
	Network nodeconfig.Network `json:"network,omitzero"`
	// InstallTo is a disk selector.
	InstallTo string `json:"installTo,omitempty"`
	// Diskless keeps a machine from being installed.
	Diskless bool `json:"diskless,omitempty"`
	// Butane names files in the cluster directory.
	Butane []string `json:"butane,omitempty"`
}

// Machines returns the whole rows.
func (f File) Machines() []Machine {
	machines := make([]Machine, len(f.Rows))
	for i, row := range f.Rows {
		machines[i] = Machine{row, f.setups[i]}
	}
	return machines
}

// Named returns the row of that name in a cluster directory's inventory, if there is one.
func Named(dir, name string) (m Machine, found bool, err error) {
	file, err := ReadDir(dir)
	if err != nil {
		return m, false, err
	}
	for _, m := range file.Machines() {
		if strings.EqualFold(m.Name, strings.TrimSpace(name)) {
			return m, true, nil
		}
	}
	return m, false, nil
}

// HardwareText says what the row knows its machine by.
func (m Machine) HardwareText() string {
	if m.TPM != "" {
		return "the TPM " + m.TPM
	}
	if m.MAC != "" {
		return "the MAC " + m.MAC
	}
	return "the serial number " + m.Serial
}

// OwnNetwork is the Network, or else the row's address beside a lease.
func (m Machine) OwnNetwork() nodeconfig.Network {
	if netconf.IsDefault(m.Network) && m.Address.IsValid() && !m.Address.IsSingleIP() {
		return nodeconfig.Network{Address: m.Address.String(), KeepDHCP: true, Interface: m.MAC}
	}
	return m.Network
}

func (r *reader) setup(e entry, row clusterspec.Row) Setup {
	setup := Setup{Network: r.network(e, row), Butane: parseCell(r, e, columnButane, parseFiles)}
	switch fold(e.cells[columnInstallTo].text) {
	case "none", "live", "diskless":
		setup.Diskless = true
		if row.Role == nodeconfig.ControlPlane {
			r.report(e.lineOf(columnInstallTo), columnInstallTo,
				problem.New("a control plane without a disk would lose its cluster at power-off", "give a disk selector"))
		}
	default:
		setup.InstallTo = parseCell(r, e, columnInstallTo, blockdev.NormalSelector)
	}
	return setup
}

func (r *reader) network(e entry, row clusterspec.Row) nodeconfig.Network {
	n := nodeconfig.Network{
		Gateway: e.cells[columnGateway].text, DNS: list(e.cells[columnDNS].text), VLAN: parseCell(r, e, columnVLAN, parseVLAN),
		Bond: list(e.cells[columnBond].text), BondMode: e.cells[columnBondMode].text,
	}
	if netconf.IsDefault(n) && n.Gateway+n.BondMode == "" {
		return nodeconfig.Network{}
	}
	switch {
	case row.Address.IsValid() && !row.Address.IsSingleIP():
		n.Address, n.KeepDHCP = row.Address.String(), n.Gateway == ""
	case row.Address.IsValid() && n.Gateway != "":
		r.report(e.lineOf(columnAddress), columnAddress,
			problem.New("with a gateway, the address needs its prefix length", "write it as 192.168.1.11/24, or add a column netmask"))
		return nodeconfig.Network{}
	}
	if len(n.Bond) == 0 && (n.Address != "" || n.VLAN != 0) {
		n.Interface = row.MAC
	}
	n, problems := netconf.Check(n)
	for _, p := range problems {
		r.report(e.lineOf(p.Field), p.Field, p)
	}
	return n
}

// list also takes a list as JSON or Python writes it.
func list(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;|[]'"`, r) })
}

func parseVLAN(text string) (int, error) {
	id, err := strconv.Atoi(strings.TrimSuffix(text, ".0"))
	if err != nil {
		return 0, problem.New(fmt.Sprintf("%.100q is not the ID of a VLAN", text),
			`write its number; if the switch does the tagging, start the column's heading with "note"`)
	}
	return id, nil
}

// parseFiles leaves spaces in a name.
func parseFiles(text string) (names []string, err error) {
	for name := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ';' || r == '|' || r == '\n' }) {
		name = strings.ReplaceAll(trim(name), `\`, "/")
		if !filepath.IsLocal(name) {
			return nil, problem.New(fmt.Sprintf("%.100q is not a file in the cluster directory", name), "put it there, and name it as in butane/gpu.bu")
		}
		names = append(names, filepath.Clean(name))
	}
	return names, nil
}
