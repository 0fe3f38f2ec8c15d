package enrol

import (
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"imgbuild/internal/testutil/fuzzseed"
	"imgbuild/pkg/nodeconfig"
)

// No change to a request passes as other facts or another device, and no refusal quotes its token.
func FuzzRequest(f *testing.F) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	connection, err := tls.Dial("tcp", server.Listener.Addr().String(), server.Client().Transport.(*http.Transport).TLSClientConfig)
	if err != nil {
		f.Fatal(err)
	}
	defer connection.Close()
	state, device := connection.ConnectionState(), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	want := Facts{Name: "box", Role: nodeconfig.Worker, Token: "abcdef.0123456789abcdef"}
	signed, err := NewRequest(&state, want, device, device)
	if _, verifyErr := signed.Verify(&state); err != nil || verifyErr != nil {
		f.Fatal(err, verifyErr)
	}
	sample, _ := json.Marshal(signed)
	fuzzseed.Add(f, sample)
	f.Fuzz(func(t *testing.T, data []byte) {
		var request Request
		if json.Unmarshal(data, &request) != nil {
			return
		}
		switch facts, err := request.Verify(&state); {
		case err != nil && strings.Contains(err.Error(), want.Token):
			t.Fatalf("the error quotes the token: %v", err)
		case err == nil && (!reflect.DeepEqual(facts, want) || !ed25519.PublicKey(request.Device.Key).Equal(device.Public())):
			t.Fatalf("it accepts %+v from %x", facts, request.Device.Key)
		}
	})
}
