package trust

import (
	"slices"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/testutil/testneed"
)

func resolve(t *testing.T, policy Policy, text string) (kubeapi.Access, error) {
	t.Helper()
	credential, err := joinfile.Parse([]byte(text), nil)
	testneed.Must(t, err)
	return policy.Resolve(nodetest.Context(t), credential)
}

func TestResolve(t *testing.T) {
	ours, other := nodetest.NewCluster(t), nodetest.NewCluster(t)
	const token = nodetest.Token
	pinned := Policy{Endpoint: ours.Endpoint(), Pins: []string{ours.Pin}}
	unpinnedCommand := "kubeadm join " + ours.Endpoint() + " --token " + token + " --discovery-token-unsafe-skip-ca-verification"
	for name, test := range map[string]struct {
		policy        Policy
		text, refusal string
	}{
		"kubeconfig on first use":     {Policy{}, ours.Kubeconfig(token), ""},
		"kubeconfig with the pin":     {pinned, ours.Kubeconfig(token), ""},
		"pin in capitals":             {Policy{Pins: []string{strings.ToUpper(ours.Pin)}}, ours.Kubeconfig(token), ""},
		"a second CA is dropped":      {pinned, nodetest.Kubeconfig(ours.URL, other.PEM+ours.PEM, token), ""},
		"join command":                {Policy{}, ours.JoinCommand(token), ""},
		"command with the image pin":  {pinned, unpinnedCommand, ""},
		"bare token":                  {pinned, token, ""},
		"kubeconfig of another CA":    {pinned, other.Kubeconfig(token), "another cluster"},
		"command of another CA":       {pinned, other.JoinCommand(token), "another cluster"},
		"command with no pin at all":  {Policy{}, unpinnedCommand, "--discovery-token-ca-cert-hash"},
		"command with the wrong pin":  {Policy{}, strings.Replace(ours.JoinCommand(token), ours.Pin, other.Pin, 1), "does not match the pin"},
		"expired token":               {Policy{}, ours.JoinCommand(nodetest.ExpiredToken), "does not know the token zzzzzz"},
		"mistyped secret":             {Policy{}, ours.JoinCommand("abcdef.0123456789abcdee"), "not signed with the token"},
		"bare token without endpoint": {Policy{Pins: pinned.Pins}, token, "--cluster"},
		"bare token without pin":      {Policy{Endpoint: pinned.Endpoint}, token, "--cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			access, err := resolve(t, test.policy, test.text)
			if test.refusal != "" {
				if err == nil || !strings.Contains(err.Error(), test.refusal) || strings.Contains(err.Error(), "0123456789abcde") {
					t.Fatalf("got %v, want a refusal with %q and no secret", err, test.refusal)
				}
				return
			}
			testneed.Must(t, err)
			if access.Server != ours.URL || access.Token != token || !slices.Equal(Pins(access.CA), pinned.Pins) {
				t.Errorf("got %s with the CAs %v", access.Server, Pins(access.CA))
			}
		})
	}
	for _, cluster := range []*nodetest.Cluster{ours, other} {
		cluster.With(func(d *nodetest.Data) {
			if len(d.SeenTokens) > 0 {
				t.Error("discovery sent a token")
			}
		})
	}
}

func TestPinnedCABesideAnotherDoesNotAdmitTheOtherServer(t *testing.T) {
	ours, other := nodetest.NewCluster(t), nodetest.NewCluster(t)
	policy := Policy{Pins: []string{ours.Pin}}
	other.With(func(d *nodetest.Data) { d.PublishedCA = ours.PEM + other.PEM })

	_, err := resolve(t, policy, strings.Replace(other.JoinCommand(nodetest.Token), other.Pin, ours.Pin, 1))
	if err == nil || !strings.Contains(err.Error(), "not from a trusted CA") {
		t.Errorf("discovery: %v", err)
	}
	access, err := resolve(t, policy, nodetest.Kubeconfig(other.URL, ours.PEM+other.PEM, nodetest.Token))
	testneed.Must(t, err)
	client, err := kubeapi.New(access)
	testneed.Must(t, err)
	defer client.Close()
	if _, err := client.MayRequestCertificate(nodetest.Context(t)); err == nil || !strings.Contains(err.Error(), "not from a trusted CA") {
		t.Errorf("kubeconfig: %v", err)
	}
}
