package output

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/stickedits"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/stick"
)

// maxTextSize is far above that of any credential, config or manifest.
const maxTextSize = 64 << 20

func readText(path string) Content {
	head := readHead(path)
	for _, signature := range signatures {
		if signature.pattern.Match(head) {
			return Content{Kind: signature.kind}
		}
	}
	text, err := textfile.Read(path, maxTextSize)
	if err != nil {
		return Content{}
	}
	if bytes.HasPrefix(text, []byte("-----BEGIN ")) && bytes.Contains(text, []byte(" KEY-----")) {
		return Content{Kind: Key, Use: "nodes may trust"}
	}
	if edits, err := stickedits.Peek(text); err == nil && len(edits.CAPins) > 0 {
		return Content{Kind: Edits, Cluster: edits.CAPins}
	}
	if stick.IsOwnProfile(text) {
		return Content{Kind: StickProfile}
	}
	if node, found, _ := personalize.NodeConfig(text); found {
		return Content{Kind: Ignition, Cluster: node.Join.AllPins()}
	}
	if manifest := readManifest(text); manifest.Kind != "" {
		return manifest
	}
	return Credential(text)
}

// readManifest finds the cluster in the Ignition config, which is among the manifest's inline files.
func readManifest(text []byte) Content {
	var manifest struct {
		Pipelines json.RawMessage
		Sources   struct {
			Inline struct {
				Items map[string]struct{ Data []byte }
			} `json:"org.osbuild.inline"`
		}
	}
	if json.Unmarshal(text, &manifest) != nil || manifest.Pipelines == nil {
		return Content{}
	}
	content := Content{Kind: Manifest}
	for _, file := range manifest.Sources.Inline.Items {
		if node, found, _ := personalize.NodeConfig(file.Data); found {
			content.Cluster = node.Join.CAPins
		}
	}
	return content
}

// KubeconfigOf is the kind of one person's kubeconfig.
func KubeconfigOf(user string) Kind { return Kind(fmt.Sprintf("the kubeconfig of %.64q", user)) }

// Credential describes a kubeconfig or a join command.
func Credential(text []byte) Content {
	if bytes.HasPrefix(text, []byte("kubeadm join ")) && bytes.Count(text, []byte("\n")) == 1 {
		if command, err := joinfile.Parse(text, nil); err == nil {
			return Content{Kind: Token, Cluster: command.Pins}
		}
	}
	config, err := clientcmd.Load(text)
	if err != nil || len(config.Clusters) == 0 {
		return Content{}
	}
	edited := Content{Kind: "a kubeconfig", Use: "has entries or settings of its own"}
	current := config.Contexts[config.CurrentContext]
	if current == nil || len(config.Contexts) != 1 || len(config.Clusters) != 1 || len(config.AuthInfos) != 1 {
		return edited
	}
	server, user := config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo]
	if server == nil || user == nil || current.Namespace != "" || config.CurrentContext != current.AuthInfo+"@"+current.Cluster {
		return edited
	}
	cas, err := cert.ParseCertsPEM(server.CertificateAuthorityData)
	if err != nil {
		return edited
	}
	var content Content
	chain, _ := cert.ParseCertsPEM(user.ClientCertificateData) // A token has none.
	for _, ca := range append(cas, clustertls.FormerCAs(chain)...) {
		content.Cluster = append(content.Cluster, joinfile.Pin(ca))
	}
	switch {
	case current.AuthInfo == "bootstrap" && user.Token != "":
		content.Kind = Token
	case current.AuthInfo == current.Cluster+"-admin" && len(user.ClientKeyData) > 0:
		content.Kind = Kubeconfig
	case strings.HasPrefix(current.AuthInfo, current.Cluster+":") && len(user.ClientKeyData) > 0:
		content.Kind = KubeconfigOf(strings.TrimPrefix(current.AuthInfo, current.Cluster+":"))
	default:
		return edited
	}
	return content
}

func readStick(path string) Content {
	if !stick.IsImage(path) {
		return Content{}
	}
	visits, err := stick.Read(path)
	content := Content{Kind: ReportStick}
	if credential := stick.CredentialIn(path); credential != nil {
		content = Content{Kind: JoinStick, Cluster: Credential(credential).Cluster}
	} else if edits, found := stick.EditsOn(path); found {
		content = Content{Kind: EditsStick, Cluster: edits.CAPins}
	} else if err != nil {
		content.Kind = ReleaseStick
	}
	if len(visits) > 0 {
		content.Use = "machines have answered on"
	}
	return content
}
