package netconf

import (
	"bytes"
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"text/template"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const keyfileDir = "/etc/NetworkManager/system-connections"

//go:embed keyfile.tmpl
var keyfileTemplate string

// connection is a NetworkManager connection.
type connection struct {
	nodeconfig.Network
	ID, Type          string
	Name, MAC, Parent string
	// Many is for every wired interface at once, and Port for one of the bond's.
	Many, Port bool
	// NotDrivers lists the drivers whose cards it leaves alone.
	NotDrivers []string
	Families   []family
}

type family struct{ Name, Method, Address, Gateway, DNS, Search string }

func keyfilePath(id string) string { return keyfileDir + "/" + id + ".nmconnection" }

func portID(index int) string { return fmt.Sprint("imgbuild-port", index) }

func keyfilePaths() []string {
	paths := []string{keyfilePath("imgbuild"), keyfilePath("imgbuild-trunk")}
	for index := range maxList {
		paths = append(paths, keyfilePath(portID(index)))
	}
	return paths
}

// IsKeyfile holds for a path that Keyfiles may return.
func IsKeyfile(path string) bool { return slices.Contains(keyfilePaths(), path) }

// Keyfiles returns NetworkManager's files for checked settings, by path. They need the mode 0600.
// firstLink is as for Write, and nil where the machine is not at hand.
func Keyfiles(n nodeconfig.Network, firstLink func() string) (map[string][]byte, error) {
	files := map[string][]byte{}
	if IsDefault(n) {
		return files, nil
	}
	if n.WiFiSSID != "" {
		return nil, problem.New("an RPM base has no Wi-Fi settings", "use debian-13")
	}
	parsed := template.Must(template.New("").Parse(keyfileTemplate))
	add := func(c connection) {
		var text bytes.Buffer
		c.Network = n
		_ = parsed.Execute(&text, c) // It cannot fail on this type.
		files[keyfilePath(c.ID)] = text.Bytes()
	}
	if n.Interface == "" && len(n.Bond) == 0 && (n.Address != "" || n.VLAN != 0) && firstLink != nil {
		n.Interface = firstLink()
	}
	top := wired(n.Interface)
	top.Many = n.Address == "" && n.Interface == ""
	for index, port := range n.Bond {
		c := wired(port)
		c.ID, c.Port, c.Many = portID(index), true, port == allPorts
		if c.Many {
			c.NotDrivers = managementDrivers
		}
		add(c)
		top = connection{Type: "bond", Name: "uplink"}
	}
	if n.VLAN != 0 {
		if top.Name+top.MAC == "" {
			return nil, problem.New("NetworkManager must be told which interface carries the VLAN", `add interface, or bond = ["all"], to the network's settings`)
		}
		top.ID, top.Families = "imgbuild-trunk", []family{{Name: "ipv4", Method: "disabled"}, {Name: "ipv6", Method: "disabled"}}
		add(top)
		top = connection{Type: "vlan", Name: fmt.Sprint("vlan", n.VLAN), Parent: top.Name, MAC: top.MAC}
	}
	top.ID, top.Families = "imgbuild", []family{familyOf(n, false), familyOf(n, true)}
	add(top)
	return files, nil
}

func wired(port string) connection {
	switch {
	case isMAC(port):
		return connection{Type: "ethernet", MAC: port}
	case port == allPorts:
		return connection{Type: "ethernet"}
	}
	return connection{Type: "ethernet", Name: port}
}

func familyOf(n nodeconfig.Network, six bool) family {
	ours := func(address string) bool { return address != "" && strings.Contains(address, ":") == six }
	f := family{Name: "ipv4", Method: "auto"}
	if six {
		f.Name = "ipv6"
	}
	switch {
	case ours(n.Address):
		f.Address, f.Gateway = n.Address, n.Gateway
		if !n.KeepDHCP {
			f.Method = "manual"
		}
	case n.Address != "" && !n.KeepDHCP && !six:
		return family{Name: f.Name, Method: "disabled"}
	}
	for _, server := range n.DNS {
		if ours(server) {
			f.DNS += server + ";"
		}
	}
	for _, domain := range n.Search {
		f.Search += domain + ";"
	}
	if f.DNS != "" {
		// "~local" has these servers asked for names below .local too, and "~." still for all others.
		f.Search += "~local;~.;"
	}
	return f
}
