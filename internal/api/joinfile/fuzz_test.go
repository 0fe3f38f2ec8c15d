package joinfile

import (
	"net/url"
	"strings"
	"testing"

	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/testutil/fuzzseed"
)

// What is accepted can be used as it is, and what is refused does not give the token away.
func FuzzParse(f *testing.F) {
	fuzzseed.Add(f, kubeconfig(caLine, tokenLine), command, token, strings.ReplaceAll(command, " --", " \\\r\n\t--"))
	f.Fuzz(func(t *testing.T, data []byte) {
		credential, err := Parse(data, nil)
		if err != nil {
			if strings.Contains(err.Error(), secret) {
				t.Fatalf("the error quotes the token: %v", err)
			}
			return
		}
		if !detect.IsCredential(data) || credential.Token == "" && len(credential.ClientKey) == 0 {
			t.Fatalf("it accepts %+v", credential)
		}
		if credential.Kind != BareToken {
			address, err := url.Parse(credential.Server)
			if err != nil || address.Scheme != "https" || address.User != nil {
				t.Fatalf("it accepts the server %q", credential.Server)
			}
		}
	})
}
