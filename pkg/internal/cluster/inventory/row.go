package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/kube/label"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

// The columns of a CSV inventory, which are also the keys of a TOML one.
const (
	columnName    = "name"
	columnRole    = "role"
	columnSerial  = "serial"
	columnMAC     = "mac"
	columnTPM     = "tpm"
	columnAddress = "address"
	columnLabels  = "labels"
	columnTaints  = "taints"
	columnPool    = "pool"

	columnGateway   = "gateway"
	columnDNS       = "dns"
	columnVLAN      = "vlan"
	columnBond      = "bond"
	columnBondMode  = "bond_mode"
	columnInstallTo = "install_to"
	columnButane    = "butane"

	// Only a CSV file has these two. They complete the address.
	columnNetmask = "netmask"
	columnSubnet  = "subnet"
)

// maxMarks is the most labels, and the most taints, of one machine.
const maxMarks = 100

// cell is a value as it was written.
type cell struct {
	text string
	line int
}

// entry is one machine as it was written, in either format.
type entry struct {
	line  int
	cells map[string]cell
	// labels are "KEY=VALUE" or "KEY".
	labels, taints []cell
}

func (e entry) lineOf(column string) int { return cmp.Or(e.cells[column].line, e.line) }

// parseCell returns the zero value for a cell that is empty or wrong.
func parseCell[T any](r *reader, e entry, column string, parse func(string) (T, error)) T {
	var value, zero T
	var err error
	if text := e.cells[column].text; text != "" {
		if value, err = parse(text); err != nil {
			r.report(e.lineOf(column), column, err)
			return zero
		}
	}
	return value
}

func (r *reader) row(e entry) clusterspec.Row {
	if e.cells[columnName].text == "" {
		r.report(e.line, columnName, problem.New("this machine has no name", "give it the name that its node shall have"))
	}
	row := clusterspec.Row{
		Name:    parseCell(r, e, columnName, field.NodeName),
		Role:    parseCell(r, e, columnRole, parseRole),
		Serial:  parseCell(r, e, columnSerial, parseSerial),
		MAC:     parseCell(r, e, columnMAC, parseMAC),
		TPM:     parseCell(r, e, columnTPM, parseTPM),
		Address: r.address(e),
		Pool:    parseCell(r, e, columnPool, PoolName),
	}
	if text := e.cells[columnTPM].text; row.TPM == "" && text != "" && !hexRun.MatchString(fold(text)) {
		r.Notices.Add(problem.Problem{File: r.Path, Line: e.lineOf(columnTPM), Field: columnTPM, Cause: fmt.Sprintf("%.60q is not the ID of a TPM, and is not read", text)})
	}
	if e.cells[columnRole].text == "" {
		row.Role = nodeconfig.Worker
	}
	if len(e.labels) > maxMarks || len(e.taints) > maxMarks {
		r.report(e.line, "", problem.New(fmt.Sprintf("this machine is past the limit of %d labels or taints", maxMarks), "give it fewer"))
		return row
	}
	r.report(e.lineOf(columnLabels), columnLabels, checkSpaces(e.cells[columnLabels].text))
	for _, c := range e.labels {
		r.report(c.line, columnLabels, addLabel(&row, c.text))
	}
	for _, c := range e.taints {
		r.report(c.line, columnTaints, addTaint(&row, c.text))
	}
	return row
}

var (
	controlPlaneLabels = []string{label.ControlPlaneRole, "node-role.kubernetes.io/master"}
	// kubeletLabels are facts, which the kubelet would set back.
	kubeletLabels = []string{"kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch", "beta.kubernetes.io/os", "beta.kubernetes.io/arch"}
)

func addLabel(row *clusterspec.Row, text string) error {
	key, value, _ := strings.Cut(text, "=")
	if err := cmp.Or(label.CheckPrefix(key), label.CheckSyntax(key, value)); err != nil {
		return err
	}
	earlier, repeated := row.Labels[key]
	switch {
	case repeated && earlier != value:
		return problem.New(fmt.Sprintf("%q has two values", key), "keep one of the two")
	case row.Role == nodeconfig.Worker && slices.Contains(controlPlaneLabels, key):
		return problem.New(fmt.Sprintf("%q would pass a worker off as a control plane", key), "remove it, or set the role to controlplane")
	case slices.Contains(kubeletLabels, key):
		return problem.New(fmt.Sprintf("the kubelet sets %q itself", key), "remove it")
	case row.Labels == nil:
		row.Labels = map[string]string{}
	}
	row.Labels[key] = value
	return nil
}

func addTaint(row *clusterspec.Row, text string) error {
	taint, err := label.ParseTaint(text)
	if err != nil || slices.Contains(row.Taints, taint) {
		return err
	}
	if slices.ContainsFunc(row.Taints, func(t nodeconfig.Taint) bool { return t.Key == taint.Key && t.Effect == taint.Effect }) {
		return problem.New(fmt.Sprintf("%s:%s has two values", taint.Key, taint.Effect), "keep one of the two")
	}
	row.Taints = append(row.Taints, taint)
	return nil
}
