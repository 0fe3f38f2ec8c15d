package personalize

import (
	neturl "net/url"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_5"
	"golang.org/x/net/http/httpproxy"

	"imgbuild/internal/osimage/proxyenv"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/nodeconfig"
)

func TestOneProxySettingReachesAllAndSparesTheCluster(t *testing.T) {
	// Not through render, which would stop at Ignition's warning about a proxy that speaks plain HTTP.
	generic := must(must(Load(Options{})).Render(worker(t, `proxy = {url = " me:p%40ss'$x@Proxy.example:3128/ ", no_proxy = ["*.Corp.example"]}`)))
	dir, _ := newCluster(t, "api.shop.example")
	got := must(must(Load(Options{Cluster: dir})).Render(Target{Role: nodeconfig.Worker, Embedded: generic.Ignition}))
	config, _, err := v3_5.Parse(got.Ignition)
	if err != nil || !generic.Secret {
		t.Fatalf("secret: %t; %v", generic.Secret, err)
	}
	const url = "http://me:p%40ss%27$x@Proxy.example:3128"
	if proxy := config.Ignition.Proxy; *proxy.HTTPSProxy != url || !slices.Contains(proxy.NoProxy, "api.shop.example") {
		t.Errorf("Ignition has %+v", proxy)
	}
	for line := range strings.Lines(string(contentsOf(config, proxyenv.Path))) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		t.Setenv(key, value)
	}
	for host, want := range map[string]bool{
		"registry.example": true, "203.0.113.9": true,
		"api.shop.example:6443": false, "git.corp.example": false, "10.96.0.1": false, "10.244.3.4": false, "web.default.svc": false, "192.168.1.5": false,
	} {
		if via := must(httpproxy.FromEnvironment().ProxyFunc()(must(neturl.Parse("https://" + host)))); (via != nil) != want {
			t.Errorf("%s is reached through %v", host, via)
		}
	}
}

func TestBadProxyIsRefusedWithoutItsPassword(t *testing.T) {
	for _, text := range []string{
		`url = "socks5://me:hunter2@proxy:1080"`, `url = "http://me:hunter2@proxy/proxy.pac"`, `url = "http://me:hunter2 @proxy"`, `url = "http://me:hunter2@a'b"`,
		`no_proxy = ["a"]`, "url = 'proxy:3128'\nno_proxy = ['me:hunter2@proxy']", "url = 'proxy:3128'\nno_proxy = ['a, b']", "url = 'proxy:3128'\nno_proxy = ['*']",
	} {
		if _, err := blueprint.Parse("b.toml", []byte("[proxy]\n"+text)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v", text, err)
		}
	}
}
