import com.jcraft.jsch.JSch;
import com.jcraft.jsch.Session;

/** Forwards a local port with JSch until killed. Arguments: GATEWAY_PORT KEY_FILE LOCAL_PORT TARGET_PORT */
public class Forward {
    public static void main(String[] args) throws Exception {
        JSch jsch = new JSch();
        jsch.addIdentity(args[1]);
        Session session = jsch.getSession("alice", "127.0.0.1", Integer.parseInt(args[0]));
        session.setConfig("StrictHostKeyChecking", "no");
        session.connect();
        session.setPortForwardingL(Integer.parseInt(args[2]), "127.0.0.1", Integer.parseInt(args[3]));
        Thread.currentThread().join();
    }
}
