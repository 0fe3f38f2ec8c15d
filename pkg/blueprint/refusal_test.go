package blueprint

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"imgbuild/internal/text/problem"
)

func problemsOf(t *testing.T, text string) problem.List {
	t.Helper()
	_, err := Parse("bp.toml", []byte(text))
	var list problem.List
	if err != nil && !errors.As(err, &list) {
		t.Fatalf("%q: not a list of problems: %v", text, err)
	}
	return list
}

func TestEachMistakeIsOneProblemOnItsLine(t *testing.T) {
	const (
		user = "[[customizations.user]]\nname = 'a'\n"
		file = "[[customizations.files]]\n"
	)
	// The mistake is on the last line of each text. SECRET must not be repeated.
	for text, want := range map[string]string{
		"[[pakages]]":                            "pakages: unknown key: did you mean packages?",
		"hostname = 'a'":                         "move it under [customizations]",
		"[customizations]\ndistro = 'debian-13'": "move it to the top level",
		"[install]":                              "install: the key to is missing",
		"customizations.repositories = [{id = 'a'}]":                                                                              "from Debian alone",
		"customizations.installation_device = '/dev/sda'":                                                                         "under [install]",
		"distro = 'centos-9'\ncustomizations.repositories = [{id = 'a'}]":                                                         "has no address",
		"distro = 'centos-9'\ncustomizations.repositories = [{id = 'a', baseurls = ['https://u:p@a.example']}]":                   "a password in this URL",
		"distro = 'centos-9'\ncustomizations.repositories = [{id = 'a', metalink = 'https://a.example', gpgkeys = ['----- no']}]": "not a public GPG key",
		"install.to = '/dev/sda'":                                            "may be another disk",
		"install = {to = 'any', disk = 'nvme'}":                              "a disk selector such as",
		"modules = [{name = 'a'}]":                                           "modules: imgbuild does not apply this osbuild key",
		"[customizations.kernel]\nname = 'kernel-rt'":                        "customizations.kernel.name: imgbuild does not apply",
		"customizations.fips = true":                                         "in FIPS mode",
		"name = 'a'\nname = 'b'":                                             "write each key and each [table] once",
		"name = “a”":                                                         "curly quotes",
		"name =\u00a0'a'":                                                    "no-break spaces",
		"name: a":                                                            "this file is TOML",
		"version = 1.0":                                                      "must be text, not a number",
		"distro = 'fedora-42'":                                               `use "debian-13"`,
		"packages = ['tmux']":                                                "packages[0]: this must be a table",
		"[packages]":                                                         "[[packages]], in double brackets",
		"[[packages]]":                                                       "the key name is missing",
		"[[packages]]\nname = '--force'":                                     "not the name of a Debian package",
		"[[packages]]\nname = 'systemd-'":                                    "not the name of a Debian package",
		"[[packages]]\nname = 'vim'\nversion = '>= 9'":                       "not a version or a glob",
		"[[containers]]\nsource = './app.tar'":                               "not a container image reference",
		"[[containers]]\nsource = 'a:SECRET@r.test/app'":                     "not a container image reference",
		"[[containers]]\nname = 'app'\nsource = 'oci:x'":                     "there is no image",
		"containers = [{source = 'oci:.'}]":                                  "no name that pods could use",
		"customizations.hostname = 'a_b'":                                    "not a valid node name",
		"customizations.hostname = 'localhost'":                              "every machine",
		"customizations.kernel.append = 'a ostree=/x'":                       `"ostree" would change`,
		`customizations.kernel.append = "a=it's"`:                            "GRUB would put a backslash",
		`customizations.kernel.append = "a\nb"`:                              "control character",
		`customizations.kernel.append = 'a="b'`:                              "not closed",
		"customizations.timezone.timezone = '../x'":                          "not the name of a time zone",
		"customizations.timezone.ntpservers = ['a b']":                       "not a host name",
		"customizations.firewall.ports = ['80/tcp']":                         "does not end in :tcp",
		"customizations.firewall.ports = ['9-1:tcp']":                        "not a port, a range",
		"customizations.services.enabled = 'ssh'":                            "must be a list",
		"customizations.services.enabled = ['../a']":                         "not the name of a systemd unit",
		"customizations.services.enabled = ['kubelet']":                      "imgbuild-firstboot starts it",
		"customizations.cacerts.pem_certs = ['ca.pem']":                      "not a PEM certificate",
		"[customizations.services]\nenabled = ['a']\nmasked = ['a.service']": "also in enabled",
		user + "uid = 0":                                                     "only root",
		user + "uid = '1200'":                                                "must be a whole number",
		user + "gid = -1":                                                    "not a valid ID",
		user + "description = 'a:b'":                                         "cannot hold",
		user + "home = 'home'":                                               "start it with '/'",
		user + "password = '$6$SECRET'":                                      "not a whole one",
		user + "key = 'ssh-rsa SECRET'":                                      "not an SSH public key",
		user + "key = '-----BEGIN OPENSSH PRIVATE KEY-----SECRET'":           "this is a private key",
		user + "[[customizations.user]]\nname = 'a'":                         "user[1].name: the user a is also on line 2",
		file + "path = '/etc/../etc/a'":                                      "not a clean, absolute path",
		file + "path = '/etc/shadow'":                                        "use [[customizations.user]]",
		file + "path = '/etc/imgbuild/node.json'":                            "written by imgbuild",
		file + "path = '/etc/ssh/ssh_host_rsa_key'":                          "the same on every node",
		file + "path = '/usr/etc/a'":                                         "under /etc",
		file + "path = '/bin/a'":                                             "write /usr/bin/a",
		file + "path = '/var/run/a'":                                         "not a place",
		file + "path = '/etc/a'\nmode = 0644":                                "double quotes",
		file + "path = '/etc/a'\nmode = 644":                                 `as in "0644"`,
		file + "path = '/etc/a'\nmode = '0999'":                              "not an octal mode",
		file + "path = '/opt/a'\nmode = '4755'":                              "cannot set setuid",
		file + "path = '/opt/a'\n" + file + "path = '/var/opt/a'":            "also on line 2",
		file + "path = '/etc/a'\n" + file + "path = '/etc/a/b'":              "inside the file on line 2",
		"kubernetes.version = '1.34'":                                        `all three numbers, as in "1.34.`,
		"kubernetes.version = '1.32'":                                        "too old",
		"kubernetes.version = '1.32.9'":                                      "too old: use 1.33 to 1.37",
		"kubernetes.version = '1.38.0'":                                      "too new for this imgbuild",
		"kubernetes.source = 'conda'":                                        "is not a folder",
		"[node.labels]\nexample.com/a = 'b'":                                 "in double quotes",
		"[node.labels]\na = ['b']":                                           "one value, not a list",
		"[node.labels]\na.b = 'c'\n'a.b' = 'd'":                              "given twice",
		"[node.labels]\n'imgbuild/role' = 'a'":                               "kept for the labels",
		"[node.labels]\n'node-role.kubernetes.io/a' = ''":                    "the kubelet would refuse to start",
		"node.taints = [\n'a:NoSchedule',\n'b=c']":                           "node.taints[1]: \"b=c\" does not end in a taint's effect",
		"join.url = 'ftp://a:SECRET@host/'":                                  "not an HTTP or HTTPS URL",
		"join.ca_pins = ['sha256:abc']":                                      "not a CA pin",
		"network.address = '10.0.0.5'":                                       "prefix length",
		"network.address = '10.0.0.255/24'":                                  "cannot be the address of a machine",
		"network.node_cidr = '10.0.0.5'":                                     "is not a network",
		"network.plugin = 'none'":                                            "cluster.toml",
		"network.mtu = 1400":                                                 "cluster.toml",
		"[node.labels]\n'node-role.kubernetes.io/worker' = ''":               "inventory",
		file + "path = '/etc/imgbuild/fleet.key'":                            "kept in the cache",
		"network.vlan = 5000":                                                "use 1 to 4094",
		"network.gateway = '10.0.0.1'":                                       "add address",
		"[network]\naddress = '10.0.0.5/24'\ngateway = '10.0.1.1'":           "outside the machine's network",
	} {
		list := problemsOf(t, text)
		line := strings.Count(strings.TrimSpace(text), "\n") + 1
		if len(list) != 1 || list[0].Line != line || list[0].Remedy == "" || !strings.Contains(list.Error(), want) || strings.Contains(list.Error(), "SECRET") {
			t.Errorf("%q:\n got %v\nwant line %d: %s", text, list, line, want)
		}
	}
}

func TestAllProblemsShowAtOnce(t *testing.T) {
	var got []string
	for _, p := range problemsOf(t, "version = 1\nnaem = 'a'\n[[packages]]\nname = 'A'\n[[customizations.user]]\nuid = 'x'\n") {
		got = append(got, fmt.Sprint(p.Line, " ", p.Field))
	}
	equal(t, got, []string{"1 version", "2 naem", "4 packages[0].name", "5 customizations.user[0]", "6 customizations.user[0].uid"})
}

func TestTheNumberOfKeysIsLimited(t *testing.T) {
	if list := problemsOf(t, strings.Repeat("[[packages]]\n", maxValues)); len(list) != 1 || !strings.Contains(list.Error(), "past the limit") {
		t.Error(list)
	}
}

func TestADamagedFileGetsALineAndARemedy(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const alphabet = "[]{}=.,\"'\n#0a "
	for range 300 {
		text := []byte(everyday)
		for range 2 {
			text[random.IntN(strings.Index(everyday, "é"))] = alphabet[random.IntN(len(alphabet))]
		}
		for _, p := range problemsOf(t, string(text)) {
			if p.Line == 0 || p.Remedy == "" {
				t.Fatalf("%v, for:\n%s", p, text)
			}
		}
	}
}
