// Package vsphere runs the machines of a pool on vCenter, as clones of a template.
package vsphere

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/session"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/vm"
)

// Site has the machines of one owner.
type Site struct {
	client   *vim25.Client
	sessions *session.Manager
	user     *url.Userinfo
	owner    vm.Owner
	settings vm.VSphere
}

// Open logs in as govc would, except that it always verifies the server.
func Open(ctx context.Context, owner vm.Owner, settings vm.VSphere) (*Site, error) {
	address, err := soap.ParseURL(os.Getenv("GOVC_URL"))
	switch {
	case err != nil: // Its message may quote the password.
		return nil, problem.New("GOVC_URL is not a URL", "set it to vCenter's host name")
	case address == nil:
		return nil, problem.New("GOVC_URL is not set", "set it to vCenter's host name, and set GOVC_USERNAME and GOVC_PASSWORD")
	case address.Scheme != "https":
		return nil, problem.New("GOVC_URL would send the password in the clear", "use https")
	}
	password, _ := address.User.Password()
	s := &Site{owner: owner, settings: settings,
		user: url.UserPassword(cmp.Or(secret("GOVC_USERNAME"), address.User.Username()), cmp.Or(secret("GOVC_PASSWORD"), password))}
	if s.user.Username() == "" {
		return nil, problem.New("no vSphere user is named", "set GOVC_USERNAME and GOVC_PASSWORD")
	}
	transport := soap.NewClient(address, false)
	if files := cmp.Or(settings.CAFile, os.Getenv("GOVC_TLS_CA_CERTS")); files != "" {
		if err := transport.SetRootCAs(files); err != nil {
			return nil, problem.Errorf("cannot read vCenter's CA (%w)", err).WithRemedy("name a PEM file")
		}
	}
	if err := transport.LoadThumbprints(os.Getenv("GOVC_TLS_KNOWN_HOSTS")); err != nil {
		return nil, err
	}
	if settings.Thumbprint != "" {
		transport.SetThumbprint(address.Host, settings.Thumbprint)
	}
	if s.client, err = vim25.NewClient(ctx, transport); err != nil && soap.IsCertificateUntrusted(err) {
		return nil, problem.Errorf("the certificate of %s is not trusted (%w)", address.Host, errors.Unwrap(err)).
			WithRemedy("give its CA as ca_file or GOVC_TLS_CA_CERTS, or its thumbprint, which 'govc about.cert -k -thumbprint' shows; " +
				"GOVC_INSECURE has no effect")
	} else if err != nil {
		return nil, problem.Errorf("cannot reach vCenter at %s (%w)", address.Host, err).WithRemedy("check GOVC_URL, and the thumbprint if you gave one")
	}
	if !s.client.IsVC() {
		return nil, problem.Errorf("%s is an ESXi host, which cannot clone", address.Host).WithRemedy("name its vCenter in GOVC_URL")
	}
	s.sessions = session.NewManager(s.client)
	return s, s.login(ctx)
}

// secret follows govc, where the variable may name a file.
func secret(variable string) string {
	value := os.Getenv(variable)
	if text, err := os.ReadFile(value); err == nil && strings.HasPrefix(value, "/") {
		return strings.TrimSpace(string(text))
	}
	return value
}

func (s *Site) login(ctx context.Context) error {
	if err := s.sessions.Login(ctx, s.user); err != nil {
		return problem.Errorf("vCenter does not let %s in (%w)", s.user.Username(), err).WithRemedy("check GOVC_USERNAME and GOVC_PASSWORD")
	}
	return nil
}

// do runs work, which must bear repeating, and logs in again if the session has expired.
func (s *Site) do(ctx context.Context, work func() error) error {
	err := work()
	if !fault.Is(err, &types.NotAuthenticated{}) {
		return err
	}
	if err := s.login(ctx); err != nil {
		return err
	}
	return work()
}

const logoutTimeout = 10 * time.Second

// Close logs out. The machines run on.
func (s *Site) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), logoutTimeout)
	defer cancel()
	_ = s.sessions.Logout(ctx) // Otherwise the session expires.
}
