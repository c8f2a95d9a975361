// Starts `weft lsp`. The server does all the work; this adds only a prompt for a pipeline.
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

/** The Python extension's interface to the user's environments, if it is installed. */
async function pythonEnvironments() {
  return (await vscode.extensions.getExtension("ms-python.python")?.activate())?.environments;
}

async function serverCommand(settings) {
  if (settings.get("command").length > 0) return settings.get("command");
  const environments = await pythonEnvironments();
  const selected = await environments?.resolveEnvironment(environments.getActiveEnvironmentPath());
  const python = selected?.executable.uri?.fsPath;
  // Unlike `-m weft`, this does not import modules from the workspace in place of Weft's own.
  const program = "import sys; del sys.path[0]; from weft.cli import main; sys.exit(main(['lsp']))";
  return python ? [python, "-c", program] : ["weft", "lsp"];
}

async function restart() {
  await deactivate();
  const settings = vscode.workspace.getConfiguration("weft");
  const [command, ...args] = await serverCommand(settings);
  client = new LanguageClient("weft", "Weft", { command, args }, {
    documentSelector: [
      { scheme: "file", language: "python" },
      { scheme: "untitled", language: "python" },
      { scheme: "vscode-notebook-cell", language: "python" },
      { scheme: "file", language: "markdown" },
    ],
    initializationOptions: { target: settings.get("target"), pipelines: settings.get("pipelines") },
  });
  await client.start().catch(() => {
    const advice = "Select a Python environment that has Weft, or set weft.command.";
    vscode.window.showErrorMessage(`Weft's language server did not start from ${command}. ${advice}`);
  });
}

async function choosePipeline() {
  const editor = vscode.window.activeTextEditor;
  const pipeline = editor && await vscode.window.showInputBox({
    prompt: "Passes and pipelines, as `weft opt -p` takes them",
    placeHolder: "LegalizeOps, AnnotateTIROpPattern, FuseOps",
  });
  if (!pipeline) return;
  const place = [editor.document.uri.toString(), editor.selection.active.line];
  await vscode.commands.executeCommand("weft.showAfterPipeline", ...place, pipeline);
}

async function activate(context) {
  context.subscriptions.push(
    vscode.commands.registerCommand("weft.choosePipeline", choosePipeline),
    vscode.commands.registerCommand("weft.restart", restart),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("weft")) restart();
    }),
  );
  const environments = await pythonEnvironments();
  if (environments) context.subscriptions.push(environments.onDidChangeActiveEnvironmentPath(restart));
  await restart();
}

async function deactivate() {
  if (client?.isRunning()) await client.stop();
}

module.exports = { activate, deactivate };
