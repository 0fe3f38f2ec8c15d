package inventory

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

// headings holds the folded headings of each column, its own name first.
var headings = [][]string{
	{columnName, "hostname", "nodename", "machinename", "computername", "servername", "host", "node"},
	{columnRole, "roles", "noderole"},
	{columnSerial, "serialnumber", "serialno", "serialnr", "serialnum", "servicetag", "sn"},
	{columnMAC, "macaddress", "macaddr", "hardwareaddress", "ethernetaddress", "physicaladdress", "hwaddr"},
	{columnAddress, "ipaddress", "ipaddr", "ipv4address", "ipv6address", "staticaddress", "staticipaddress", "staticip", "nodeip", "ip", "ipv4", "ipv6"},
	{columnLabels, "label", "nodelabels"},
	{columnTaints, "taint", "nodetaints"},
	{columnPool, "nodepool"},
}

// setupHeadings count only as they are written: "Plan" and "DNS name" are no slips for them.
var setupHeadings = map[string]string{
	"gateway": columnGateway, "defaultgateway": columnGateway, "dns": columnDNS, "dnsserver": columnDNS, "dnsservers": columnDNS,
	"nameserver": columnDNS, "nameservers": columnDNS, "vlan": columnVLAN, "vlanid": columnVLAN, "bond": columnBond, "bondmode": columnBondMode,
	"installto": columnInstallTo, "installdisk": columnInstallTo, "butane": columnButane,
	"gw": columnGateway, "gateway4": columnGateway, "ipv4gateway": columnGateway, "gatewayip": columnGateway, "gatewayaddress": columnGateway,
	"netmask": columnNetmask, "subnetmask": columnNetmask, "networkmask": columnNetmask, "ipv4netmask": columnNetmask,
	"prefixlength": columnNetmask, "prefixlen": columnNetmask, "masklength": columnNetmask,
	"tpm": columnTPM, "tpmid": columnTPM, "tpmek": columnTPM, "endorsementkey": columnTPM, "ekpubhash": columnTPM,
	"subnet": columnSubnet, "network": columnSubnet, "cidr": columnSubnet, "prefix": columnSubnet, "mask": columnSubnet,
}

// numberedDNS matches the folded headings of tools that give each name server a column.
var numberedDNS = regexp.MustCompile(`^((primary|secondary|preferred|alternate)(dns|dnsserver|nameserver)|(dns|dnsserver|nameserver)[1-4])$`)

// repeatable columns may be there more than once.
var repeatable = []string{"", columnDNS, columnSubnet}

const (
	// maxTitleRows is how far down the header may be, empty rows aside.
	maxTitleRows = 100
	// maxColumns is the width of a sheet, all of which a spreadsheet may save.
	maxColumns = 16384
	// maxTitleSize keeps the search short in a file that is no CSV at all.
	maxTitleSize = 256 << 10
)

// header is the row that names the columns.
type header struct {
	delimiter rune
	line      int
	cells     []string
	// known counts the different columns of ours among the cells.
	known int
}

// findHeader returns the row, and the delimiter, that give the most known columns. That
// also passes over a "sep=" line, and a title that happens to be a heading.
func findHeader(text []byte) header {
	var best header
	for _, delimiter := range ",;\t|" {
		records := newCSVReader(text[:min(len(text), maxTitleSize)], delimiter)
		for rows := 0; rows < maxTitleRows; {
			cells, err := records.Read()
			if err != nil {
				break
			}
			if !isEmpty(cells) {
				rows++
			}
			found := map[string]bool{"": true}
			for _, heading := range cells {
				found[columnOf(heading)] = true
			}
			if line, _ := records.FieldPos(0); len(found)-1 > best.known {
				best = header{delimiter: delimiter, line: line, cells: cells, known: len(found) - 1}
			}
		}
	}
	return best
}

// columnOf returns "" for a heading that is not one of ours.
func columnOf(heading string) string {
	folded := strings.TrimSuffix(strings.TrimSuffix(fold(heading), "optional"), "required")
	for _, names := range headings {
		if slices.Contains(names, folded) {
			return names[0]
		}
	}
	if numberedDNS.MatchString(folded) {
		return columnDNS
	}
	return setupHeadings[folded]
}

// columns returns the column of each cell, or "" for one that is passed over.
func (r *reader) columns(h header) (columns []string, usable bool) {
	if len(h.cells) > maxColumns {
		r.report(h.line, "", problem.New(fmt.Sprintf("the header is past the limit of %d columns", maxColumns), "check that it is the file you meant"))
		return nil, false
	}
	for _, heading := range h.cells {
		column := columnOf(heading)
		if first := slices.Index(columns, column); first >= 0 && !slices.Contains(repeatable, column) {
			r.report(h.line, "", problem.New(fmt.Sprintf("the columns %.60q and %.60q both give the %s", trim(h.cells[first]), trim(heading), column),
				`remove one, or start its heading with "note"`))
		}
		columns = append(columns, column)
	}
	for i, heading := range h.cells {
		heading = trim(heading)
		if columns[i] != "" || heading == "" {
			continue
		}
		if meant := likelyMeant(heading); meant != "" && !slices.Contains(columns, meant) {
			r.report(h.line, "", problem.New(fmt.Sprintf("%.60q is not a column, but close to one", heading),
				fmt.Sprintf(`did you mean %s? If it is only for you, start its heading with "note"`, meant)))
		} else {
			notice := problem.Problem{File: r.Path, Line: h.line, Cause: fmt.Sprintf("the column %.60q is not read", heading)}
			if strings.HasSuffix(fold(heading), "disk") {
				notice.Remedy = "to choose the disk for an installation, give a disk selector in a column install_to"
			}
			r.Notices.Add(notice)
		}
	}
	if len(r.problems) == 0 && !slices.Contains(columns, columnName) {
		r.report(h.line, "", problem.New("there is no column for the name", "add one with the heading name"))
	}
	return columns, len(r.problems) == 0
}

// likelyMeant is stricter than problem.Nearest, to which "rack" is a slip for "mac" and
// "notes" one for "roles".
func likelyMeant(heading string) string {
	folded := fold(heading)
	if folded == "" {
		return ""
	}
	// "MAC (eth0)" is probably ours, and "Node type" is not.
	if column := columnOf(words(heading)[0]); column != "" && column != columnName && setupHeadings[column] == "" {
		return column
	}
	for _, column := range []string{columnGateway, columnInstallTo, columnButane, columnNetmask} {
		if len(folded) < 2*len(column) && problem.EditDistance(folded, fold(column)) <= 1 {
			return column
		}
	}
	for _, names := range headings {
		for i, name := range names {
			slips := 1
			if len(name) >= 10 {
				slips = 2
			}
			if (i == 0 || len(name) >= 8) && len(folded) <= len(name)+slips && problem.EditDistance(folded, name) <= slips {
				return names[0]
			}
		}
	}
	return ""
}
