package nodetest

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/testutil/testneed"
)

// Controller is the behaviour of a cluster's imgbuild-controller.
type Controller struct {
	// Decide answers a request whose proofs hold. An admitted machine is minted a token.
	Decide func(Enrolment) enrol.Answer
	// Unreachable closes the join port.
	Unreachable bool
	// NodesRevoked denies every registration.
	NodesRevoked bool
	// Denials are of certificate requests.
	Denials []Denial
	// Seen are the requests so far.
	Seen []Enrolment
	// Revision is what the Nodes' settings annotation should be.
	Revision int
}

// Enrolment is a request whose proofs hold.
type Enrolment struct {
	enrol.Facts
	DeviceID, FleetKeyID string
}

// Denial is a denied certificate request that was made with Token.
type Denial struct{ Node, Token, Reason string }

// Publish changes the settings that nodes follow.
func (d *Data) Publish(network string, settings clusterstate.NodeSettings) {
	settings.Version, settings.PodSubnet = clusterstate.Version, "10.244.0.0/16"
	d.Controller.Revision++
	d.ConfigMaps[clusterstate.PublicNamespace+"/"+clusterstate.PublicName] = map[string]string{
		"version": "1", clusterstate.NetworkKey: network, clusterstate.NodeSettingsKey: clusterstate.Encode(settings)}
}

func (c *Cluster) openJoinPort() {
	key := []byte(c.Issue("imgbuild-controller", clustertls.ControlPlanes))
	pair, err := tls.X509KeyPair(append(key, c.PEM...), key)
	testneed.Must(c.t, err)
	server := &tls.Config{Certificates: []tls.Certificate{pair}, GetConfigForClient: func(*tls.ClientHelloInfo) (_ *tls.Config, err error) {
		c.With(func(d *Data) {
			if d.Controller == nil || d.Controller.Unreachable || d.Down {
				err = errors.New("closed")
			}
		})
		return nil, err
	}}
	Serve(c.t, net.JoinHostPort(c.Host, enrol.Port), server, c.serveEnrolment)
}

func (c *Cluster) serveEnrolment(w http.ResponseWriter, r *http.Request) {
	var request enrol.Request
	if json.NewDecoder(r.Body).Decode(&request) != nil {
		return // The machine has lost power.
	}
	facts, err := request.Verify(r.TLS)
	if err != nil {
		c.t.Error(err)
		return
	}
	seen := Enrolment{Facts: facts, DeviceID: enrol.KeyID(request.Device.Key)}
	if request.Fleet != nil {
		seen.FleetKeyID = enrol.KeyID(request.Fleet.Key)
	}
	c.With(func(d *Data) {
		d.Controller.Seen = append(d.Controller.Seen, seen)
		answer := d.Controller.Decide(seen)
		if answer.Outcome == enrol.Admitted && answer.Kubeconfig == "" {
			token := fmt.Sprintf("m%05d.mintedmintedmint", len(d.Controller.Seen))
			d.Tokens, answer.Kubeconfig = append(d.Tokens, token), c.Kubeconfig(token)
		}
		fmt.Fprint(w, c.json(answer))
	})
}

func (c *Cluster) deniedRequests(selector string) string {
	var items []string
	for _, denial := range c.data.Controller.Denials {
		if id, _, _ := strings.Cut(denial.Token, "."); selector == clusterstate.DeniedNodeLabel+"="+denial.Node {
			items = append(items, fmt.Sprintf(`{"spec":{"username":"system:bootstrap:%s"},"status":{"conditions":[{"type":"Denied","message":%q}]}}`,
				id, denial.Reason))
		}
	}
	return `{"items":[` + strings.Join(items, ",") + "]}"
}
