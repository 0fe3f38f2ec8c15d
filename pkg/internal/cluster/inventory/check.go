package inventory

import (
	"fmt"
	"net/netip"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// checkEntries makes the rows, and finds what is wrong only with several together.
func (r *reader) checkEntries() {
	allRead := len(r.problems) == 0
	seen := map[[2]string]int{}
	for _, e := range r.entries {
		row := r.row(e)
		r.Rows, r.setups = append(r.Rows, row), append(r.setups, r.setup(e, row))
		allRead = allRead && row.Role != ""
		unique := func(column, value string) {
			key := [2]string{column, strings.ToLower(value)}
			if first, repeated := seen[key]; repeated {
				r.report(e.lineOf(column), column, problem.New(fmt.Sprintf("%q is on line %d and again on line %d", value, first, e.lineOf(column)),
					"give each machine its own, or remove one of the rows"))
			} else if value != "" {
				seen[key] = e.lineOf(column)
			}
		}
		unique(columnName, row.Name)
		unique(columnSerial, row.Serial)
		unique(columnMAC, row.MAC)
		unique(columnTPM, row.TPM)
		if row.Address.IsValid() {
			unique(columnAddress, row.Address.Addr().String())
		}
	}
	r.checkControlPlanes(allRead)
}

// controlPlanes returns the indices of those rows.
func (f File) controlPlanes() []int {
	var indices []int
	for i, row := range f.Rows {
		if row.Role == nodeconfig.ControlPlane {
			indices = append(indices, i)
		}
	}
	return indices
}

// checkControlPlanes counts only when no row was lost to another mistake.
func (r *reader) checkControlPlanes(allRead bool) {
	indices := r.controlPlanes()
	if len(indices) < 2 {
		return
	}
	if allRead && len(indices) != 3 && len(indices) != 5 {
		r.report(r.entries[indices[len(indices)-1]].lineOf(columnRole), columnRole, problem.New(
			fmt.Sprintf("there are %d control planes", len(indices)), "list one, three or five, as etcd needs a majority of them"))
	}
	for _, i := range indices {
		if written := r.entries[i].cells[columnAddress].text; written == "" || strings.EqualFold(written, "dhcp") {
			r.report(r.entries[i].line, columnAddress, problem.New("each of several control planes needs a static address, at which the others find it",
				"give it one outside the DHCP pool"))
		}
	}
}

// CheckAgainst holds the rows against the cluster's endpoint, ranges and pools.
func (f File) CheckAgainst(spec clusterspec.Spec) error {
	r := reader{File: f}
	controlPlanes := f.controlPlanes()
	if len(controlPlanes) > 1 && spec.UsesMDNS() {
		r.report(f.entries[controlPlanes[1]].lineOf(columnRole), columnRole, problem.New(
			fmt.Sprintf("several control planes cannot share the mDNS name %s", spec.EndpointHost()),
			"list one, or make the endpoint in cluster.toml an IP address or a DNS name"))
	}
	for i, row := range f.Rows {
		e := f.entries[i]
		if row.Address.IsValid() {
			lone := len(controlPlanes) == 1 && controlPlanes[0] == i
			r.report(e.lineOf(columnAddress), columnAddress, checkAddress(row.Address.Addr(), spec, lone))
		}
		_, hasTable := spec.Hosts.Pools[row.Pool]
		if _, hasFile := spec.Pools[row.Pool]; !hasFile && !hasTable && row.Pool != "" && row.Pool != string(row.Role) {
			r.report(e.lineOf(columnPool), columnPool, problem.New(fmt.Sprintf("there is no pool %q", row.Pool),
				fmt.Sprintf("write pools/%s.yaml or add [pools.%[1]s] to cluster.toml, or leave this empty", row.Pool)))
		}
	}
	r.checkPodRanges(spec)
	return r.problems.Err()
}

// checkAddress passes over settings that do not parse, which have their own problems.
func checkAddress(address netip.Addr, spec clusterspec.Spec, loneControlPlane bool) error {
	if endpoint, _ := netip.ParseAddr(spec.EndpointHost()); endpoint == address && !loneControlPlane {
		return problem.New(fmt.Sprintf("%s is the cluster's endpoint", address), "give the machine an address of its own")
	}
	for _, subnet := range []struct{ key, text string }{{"pod_subnet", spec.Cluster.PodSubnet}, {"service_subnet", spec.Cluster.ServiceSubnet}} {
		switch prefix, err := netip.ParsePrefix(subnet.text); {
		case err != nil:
		case prefix.Addr().Is4() != address.Is4():
			return problem.New(fmt.Sprintf("%s and the %s %s mix IPv4 and IPv6", address, subnet.key, prefix), "use one of the two")
		case prefix.Contains(address):
			return problem.New(fmt.Sprintf("%s is inside the %s %s", address, subnet.key, prefix),
				"give an address of the machine's own network, or change the range in cluster.toml")
		}
	}
	return nil
}
