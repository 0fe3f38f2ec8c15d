package writer

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/kube/label"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/stick"
	"imgbuild/pkg/nodeconfig"
)

// Node is what the user says about the machine that a stick is for.
type Node struct {
	Name           string
	Labels, Taints []string
	Network        nodeconfig.Network
}

// Profile checks the node, and adds the network of its row if the cluster directory has one.
func (n Node) Profile(clusterDir string) (joinfile.Profile, error) {
	var problems problem.List
	checked, err := personalize.Load(personalize.Options{Name: n.Name, Labels: n.Labels})
	if err != nil {
		return joinfile.Profile{}, err
	}
	profile, network := joinfile.Profile{Name: checked.Flags().Name, Labels: checked.Flags().Labels}, n.Network
	for _, text := range n.Taints {
		taint, err := label.ParseTaint(text)
		if err != nil {
			problems.Add(problem.At("", 0, "--taint", err))
		}
		profile.Taints = append(profile.Taints, strings.TrimSuffix(taint.Key+"="+taint.Value, "=")+":"+taint.Effect)
	}
	if clusterDir != "" && profile.Name != "" {
		row, found, err := inventory.Named(clusterDir, profile.Name)
		problems.Add(err)
		if found {
			network = netconf.Overlay(row.OwnNetwork(), network)
		}
	}
	network, faults := netconf.Check(network)
	for _, fault := range faults {
		fault.Field = "--" + strings.ReplaceAll(fault.Field, "_", "-")
		problems.Add(fault)
	}
	if !netconf.IsDefault(network) {
		profile.Network = new(joinfile.Network(network))
	}
	return profile, problems.Err()
}

// WriteJoin makes a token and writes it. tokenName is empty if the token admits any node.
func (s Stick) WriteJoin(ctx context.Context, api *client.API, cluster *admin.Fleet, profile joinfile.Profile, ttl time.Duration) (
	token client.Token, tokenName string, err error,
) {
	write, discard, err := s.open(ctx, output.Content{Kind: output.JoinStick, Cluster: api.AllCAPins()})
	if err != nil {
		return token, "", err
	}
	defer discard()
	// A stock cluster knows no tokens for one name.
	if profile.Name != "" && cluster.Managed(ctx) {
		tokenName = profile.Name
		if err := cluster.Access().CheckTokenName(ctx, tokenName); err != nil {
			return token, "", err
		}
	}
	token, err = api.IssueToken(ctx, ttl, tokenName, func(token client.Token) error {
		return write(stick.Content{Credential: token.Kubeconfig, Profile: profile, SigningKey: s.SigningKey, Expires: token.Expires})
	})
	return token, tokenName, err
}

// WriteReports writes a stick that only asks for reports. expires is that of its signature.
func (s Stick) WriteReports(ctx context.Context, expires time.Time) error {
	write, discard, err := s.open(ctx, output.Content{Kind: output.ReportStick})
	if err != nil {
		return err
	}
	defer discard()
	return write(stick.Content{SigningKey: s.SigningKey, Expires: expires})
}

// open finds all that is in the way before a token is made.
func (s Stick) open(ctx context.Context, as output.Content) (write func(stick.Content) error, discard func(), err error) {
	var image *os.File
	var finish func() error
	switch kind, err := kindOf(s.Path); {
	case err != nil:
		return nil, nil, err
	case kind == folder:
		if credential, profile := stick.FolderFiles(s.Path); as.Kind == output.JoinStick {
			err = errors.Join(s.prepare(credential, output.Content{Kind: output.Token, Cluster: as.Cluster}), s.prepare(profile, output.Content{Kind: output.StickProfile}))
		}
		return func(content stick.Content) error { return content.WriteFolder(s.Path) }, func() {}, err
	case kind == imageFile:
		if err := s.prepare(s.Path, as); err != nil {
			return nil, nil, err
		}
		file, err := atomicfile.Create(atomicfile.Follow(s.Path), 0o600)
		if err != nil {
			return nil, nil, err
		}
		image, finish, discard = file.File, file.Commit, file.Discard
	default:
		if image, err = stick.NewImage(); err == nil {
			finish, discard, err = s.openDevice(ctx, image)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return func(content stick.Content) error {
		if err := content.WriteImage(image); err != nil {
			return err
		}
		return finish()
	}, discard, nil
}
