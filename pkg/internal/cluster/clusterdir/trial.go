package clusterdir

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/nodeconfig"
)

// A trial directory has its own name, endpoint, inventory and keys, and takes all else from a site's directory.
const (
	siteLink = "site"
	// Services get these hosts of the endpoint's /24.
	firstTrialHost, lastTrialHost = 200, 249
)

// TrialSettings returns the settings for a trial directory: the site's, as far as they suit an endpoint in 192.168.0.0/16.
func TrialSettings(site *Cluster, own nodeconfig.Cluster) nodeconfig.Cluster {
	theirs := site.NodeConfig()
	own.DNSDomain = theirs.DNSDomain
	suits := func(text string) bool {
		subnet := netip.MustParsePrefix(text) // Open has checked it.
		return subnet.Addr().Is4() && !subnet.Overlaps(netip.MustParsePrefix("192.168.0.0/16"))
	}
	if suits(theirs.PodSubnet) && suits(theirs.ServiceSubnet) {
		own.PodSubnet, own.ServiceSubnet = theirs.PodSubnet, theirs.ServiceSubnet
	}
	return own
}

// TrySite makes dir a trial directory for a site.
func TrySite(dir, site string) error {
	return errors.Join(os.MkdirAll(filepath.Join(dir, checkoutDir), 0o755), os.Symlink(absolute(site), filepath.Join(dir, checkoutDir, siteLink)))
}

// followSite does nothing for an ordinary directory. A site that cannot be read does not keep an admin from the trial.
func (c *Cluster) followSite() {
	site, err := os.Readlink(filepath.Join(c.dir, checkoutDir, siteLink))
	if err != nil {
		return
	}
	path := filepath.Join(site, settingsFile)
	text, err := textfile.Read(path, maxFileSize)
	var theirs settings
	if err == nil {
		theirs, err = parseSettings(path, text)
	}
	if err != nil {
		c.settings.lateProblems = err
		return
	}
	own, spec := c.settings.spec, &theirs.spec
	spec.Cluster, spec.LoadBalancer, spec.InventoryOnly, spec.Schedulable = own.Cluster, false, false, spec.Schedulable || own.Schedulable
	if endpoint := endpointAddress(own.Cluster.Endpoint); len(spec.ServiceAddresses) > 0 && endpoint.Is4() {
		first, last := endpoint.As4(), endpoint.As4()
		first[3], last[3] = firstTrialHost, lastTrialHost
		c.siteAddresses, spec.ServiceAddresses = spec.ServiceAddresses, []clusterspec.AddressRange{{First: netip.AddrFrom4(first), Last: netip.AddrFrom4(last)}}
	}
	// A trial must not write to the site's bucket, and cannot reach the site's servers.
	spec.Backups, theirs.s3Credentials, theirs.isTrial = clusterspec.Backups{}, fileName{}, true
	for pool, own := range theirs.hosts {
		own.host.DNS, own.host.NTP = nil, nil
		theirs.hosts[pool] = own
	}
	c.settings = theirs
}

var namedAddress = regexp.MustCompile(`"loadBalancerIP":"([^"]+)"`)

// moveServiceAddresses gives each address of the site that a Service names one of the trial, from the last down.
func (c *Cluster) moveServiceAddresses(manifests []clusterspec.Manifest) {
	if len(c.siteAddresses) == 0 {
		return
	}
	moved, next := map[netip.Addr]netip.Addr{}, c.settings.spec.ServiceAddresses[0].Last
	for _, m := range manifests {
		for i, object := range m.Objects {
			m.Objects[i] = namedAddress.ReplaceAllFunc(object, func(field []byte) []byte {
				address, _ := netip.ParseAddr(string(namedAddress.FindSubmatch(field)[1])) // No range contains the zero address.
				if !slices.ContainsFunc(c.siteAddresses, func(r clusterspec.AddressRange) bool { return r.Contains(address) }) {
					return field
				}
				if !moved[address].IsValid() {
					moved[address], next = next, next.Prev()
				}
				return fmt.Appendf(nil, `"loadBalancerIP":%q`, moved[address])
			})
		}
	}
}
