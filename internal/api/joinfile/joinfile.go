// Package joinfile reads a bootstrap credential in the forms that people hand to a node:
// a kubeconfig, a "kubeadm join" command or a bare token. It treats them as data: it runs
// nothing and opens no connection, and its errors quote no secret.
package joinfile

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// Kind is the form that a credential came in.
type Kind string

// The forms.
const (
	Kubeconfig  Kind = "kubeconfig"
	JoinCommand Kind = "join-command"
	BareToken   Kind = "token"
)

// Credential is what a file says. Whether to trust it is for the caller to decide.
type Credential struct {
	Kind Kind
	// Server is the API server's URL. A bare token has none.
	Server        string
	TLSServerName string
	// CAs come with a kubeconfig.
	CAs []*x509.Certificate
	// Pins come with a join command, which leaves the CA to discovery.
	Pins []string
	// DiscoveryToken verifies the CA that discovery finds. It is usually the same as Token.
	DiscoveryToken string
	// A credential has a Token, or a ClientCert and a ClientKey in PEM.
	Token                 string
	ClientCert, ClientKey []byte
	// Expires is what an ExpiryNote says, or zero. The cluster alone decides whether a token works.
	Expires time.Time
}

// Parse reads a credential in any encoding that textfile knows. beside is the folder that
// the file lies in, and the only place where a kubeconfig may refer to other files; nil
// means that there is none. The error is a problem.List whose File fields are empty.
func Parse(data []byte, beside fs.FS) (*Credential, error) {
	var problems problem.List
	credential, err := parse(data, beside)
	problems.Add(err)
	if err := problems.Err(); err != nil {
		return nil, err
	}
	return credential, nil
}

func parse(data []byte, beside fs.FS) (*Credential, error) {
	if len(data) > detect.MaxSize {
		return nil, problem.New("the file is larger than the limit of "+humanize.IBytes(detect.MaxSize), "check that it is the file you meant")
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	switch token := detect.Unquote(string(text)); {
	case detect.Kubeconfig.Match(text):
		credential, err := parseKubeconfig(text, beside)
		if _, note, found := strings.Cut(string(text), expiryNote); found && err == nil {
			note, _, _ = strings.Cut(note, "\n")
			credential.Expires, _ = time.Parse(time.RFC3339, strings.TrimSpace(note))
		}
		return credential, err
	case detect.JoinCommand.Match(text):
		return parseJoinCommand(string(text))
	case detect.BootstrapToken.MatchString(token):
		return &Credential{Kind: BareToken, Token: token, DiscoveryToken: token}, nil
	}
	cause := "this is not a kubeconfig, a 'kubeadm join' command or a bootstrap token"
	if strings.TrimSpace(string(text)) == "" {
		cause = "the file is empty"
	}
	return nil, problem.New(cause, newCredentialRemedy)
}

const expiryNote = "# The token expires at "

// ExpiryNote is a comment for the end of a kubeconfig, from which a node can say when its token ran out.
func ExpiryNote(expires time.Time) string {
	return expiryNote + expires.UTC().Format(time.RFC3339) + "\n"
}

const newCredentialRemedy = "use the output of 'imgbuild cluster token' or of 'kubeadm token create --print-join-command'"

// serverURL checks an API server's address. Like kubectl, it takes HOST:PORT as https.
func serverURL(address string) (string, error) {
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	parsed, err := url.Parse(address)
	switch {
	case err != nil || parsed.Hostname() == "":
		return "", problem.New("the API server's address is missing or malformed", "write it as https://HOST:PORT")
	case parsed.Scheme != "https":
		return "", problem.New(fmt.Sprintf("the API server is reached by %.20s, which would expose the credential", parsed.Scheme), "use https")
	case parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "":
		return "", problem.New("the API server's address has a user, a query or a fragment", "write it as https://HOST:PORT")
	}
	return strings.TrimRight(parsed.String(), "/"), nil
}

// CheckServerIsRemote refuses a server that every machine takes for itself, as the kubeconfigs of kind, k3s and
// SSH tunnels have. It also returns the server's port.
func (c *Credential) CheckServerIsRemote() (port string, err error) {
	server, err := url.Parse(c.Server)
	if err != nil {
		return "", err
	}
	host := strings.ToLower(server.Hostname())
	port = cmp.Or(server.Port(), "443")
	if address, _ := netip.ParseAddr(host); host != "localhost" && !address.IsLoopback() && !address.IsUnspecified() {
		return port, nil
	}
	return port, problem.Problem{Field: "server", Cause: "at " + host + " a node would look for the API server on itself",
		Remedy: "write an address or a name at which other machines reach the API server"}
}
