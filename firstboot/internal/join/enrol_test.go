package join

import (
	"testing"

	"imgbuild/firstboot/internal/kubeapi"
)

func TestJoinAddress(t *testing.T) {
	for server, want := range map[string]string{
		"https://192.0.2.10:6443": "192.0.2.10:10443", "https://api.example": "api.example:10443", "https://[2001:db8::1]:6443": "[2001:db8::1]:10443",
	} {
		if got := joinAddress(kubeapi.EndpointOf(server)); got != want {
			t.Errorf("%s: got %s", server, got)
		}
	}
}
